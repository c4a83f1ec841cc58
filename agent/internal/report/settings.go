package report

import (
	"errors"
	"fmt"
	"time"
)

// Settings says where the node reports to. Without a URL it does not report.
type Settings struct {
	URL             string
	Period, Timeout time.Duration

	TokenFile, CAFile, CertFile, KeyFile string
}

// Validate names, by its flag, the first setting that cannot work.
func (s Settings) Validate() error {
	if s.URL == "" {
		if s.TokenFile+s.CAFile+s.CertFile+s.KeyFile != "" {
			return errors.New("report-url: must be set for the report's token, CA or certificate to be used")
		}
		return nil
	}
	switch u, err := parseURL(s.URL); {
	case err != nil:
		return fmt.Errorf("report-url: %w", err)
	case s.Period < time.Second:
		return errors.New("report-period: must be at least 1s")
	case s.Timeout <= 0:
		return errors.New("report-timeout: must be positive")
	case (s.CertFile == "") != (s.KeyFile == ""):
		return errors.New("report-cert-file, report-key-file: set both or neither")
	case u.User != nil && s.TokenFile != "":
		return errors.New("report-token-file: cannot be used with a user name in report-url")
	case u.Scheme != "https" && s.CAFile+s.CertFile != "":
		return errors.New("report-url: must be https for a CA or a client certificate to be used")
	case !confidential(u) && (u.User != nil || s.TokenFile != ""):
		return errors.New("report-url: must be https, or on loopback, to carry a token or password")
	}
	return nil
}

// Endpoint is where the settings send reports to.
func (s Settings) Endpoint(userAgent string) (Endpoint, error) {
	u, err := parseURL(s.URL)
	return Endpoint{
		URL: u, Timeout: s.Timeout, UserAgent: userAgent,
		TokenFile: s.TokenFile, CAFile: s.CAFile, CertFile: s.CertFile, KeyFile: s.KeyFile,
	}, err
}
