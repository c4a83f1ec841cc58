package agent

import "github.com/minilet/minilet/agent/internal/acme"

// DefaultACMEDirectory is Let's Encrypt's.
const DefaultACMEDirectory = acme.LetsEncrypt

// addCertificates begins to order when recovered is closed, since the Ingresses are not served before.
func (p *parts) addCertificates(recovered <-chan struct{}) error {
	if p.config.ACME.Email == "" {
		return nil
	}
	certificates, err := acme.New(acme.Config{
		Settings: p.config.ACME, StateDir: p.config.StateDir, UserAgent: "minilet/" + Version(), Store: p.store, Log: p.log,
		Classes: p.config.IngressClasses, SetChallenges: p.ingress.SetChallenges,
	})
	if err != nil {
		return err
	}
	p.after(recovered, certificates.Run)
	p.retries = append(p.retries, certificates.Retry)
	return nil
}
