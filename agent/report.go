package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/minilet/minilet/agent/internal/report"
)

// ReportConfig says where the node reports to. Without a URL it does not report.
type ReportConfig struct {
	URL             string
	Period, Timeout time.Duration

	TokenFile, CAFile, CertFile, KeyFile string
}

func (c ReportConfig) validate() error {
	if c.URL == "" {
		if c.TokenFile+c.CAFile+c.CertFile+c.KeyFile != "" {
			return errors.New("report-url: must be set for the report's token, CA or certificate to be used")
		}
		return nil
	}
	switch u, err := report.ParseURL(c.URL); {
	case err != nil:
		return fmt.Errorf("report-url: %w", err)
	case c.Period < time.Second:
		return errors.New("report-period: must be at least 1s")
	case c.Timeout <= 0:
		return errors.New("report-timeout: must be positive")
	case (c.CertFile == "") != (c.KeyFile == ""):
		return errors.New("report-cert-file, report-key-file: set both or neither")
	case u.User != nil && c.TokenFile != "":
		return errors.New("report-token-file: cannot be used with a user name in report-url")
	case u.Scheme != "https" && c.CAFile+c.CertFile != "":
		return errors.New("report-url: must be https for a CA or a client certificate to be used")
	case !report.Confidential(u) && (u.User != nil || c.TokenFile != ""):
		return errors.New("report-url: must be https, or on loopback, to carry a token or password")
	}
	return nil
}

// addReport starts to report when recovered is closed, so that the first report does not show an empty node.
func (p *parts) addReport(recovered <-chan struct{}) error {
	c := p.config.Report
	if c.URL == "" {
		return nil
	}
	u, err := report.ParseURL(c.URL)
	if err != nil {
		return err
	}
	endpoint := report.Endpoint{
		URL: u, Timeout: c.Timeout, UserAgent: "minilet/" + Version(),
		TokenFile: c.TokenFile, CAFile: c.CAFile, CertFile: c.CertFile, KeyFile: c.KeyFile,
	}
	changed := make(chan struct{}, 1)
	p.always(func(ctx context.Context) { p.store.Pods.Notify(ctx, changed) })
	p.always(func(ctx context.Context) { p.store.Nodes.Notify(ctx, changed) })
	p.after(recovered, func(ctx context.Context) {
		report.Run(ctx, report.Config{
			Period: c.Period, StateDir: p.config.StateDir,
			State: p.reportedState, Changed: changed, Usage: p.usage.Node, Send: endpoint.Send,
			SetCondition: p.node.SetCondition, Attempted: p.metrics.Reported, Log: p.log,
		})
	})
	return nil
}

func (p *parts) reportedState() report.State {
	self, _ := p.store.Nodes.Get("", p.config.NodeName)
	return report.Describe(self, p.node.Requested(), p.store.Pods.List(""))
}
