package acme

import (
	"errors"
	"net/mail"
	"net/url"
)

// LetsEncrypt is the directory of the authority that is asked by default.
const LetsEncrypt = "https://acme-v02.api.letsencrypt.org/directory"

// Settings say who orders from which authority. Without an Email nothing is ordered.
type Settings struct{ Email, Directory string }

// Validate names, by its flag, the first setting that cannot work.
func (s Settings) Validate() error {
	if s.Email == "" {
		if s.Directory != "" && s.Directory != LetsEncrypt {
			return errors.New("acme-email: must be set for acme-directory to be used")
		}
		return nil
	}
	if address, err := mail.ParseAddress(s.Email); err != nil || address.Address != s.Email {
		return errors.New("acme-email: must be one plain address, such as you@example.com")
	}
	if u, err := url.Parse(s.Directory); err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil {
		return errors.New("acme-directory: must be an https URL with no user name")
	}
	return nil
}
