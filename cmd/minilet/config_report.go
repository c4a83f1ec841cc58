package main

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/minilet/minilet/agent"
)

func reportSettings(flags *pflag.FlagSet, c *agent.Config) {
	r := &c.Report
	flags.StringVar(&r.URL, "report-url", "", "`URL` to post the node's capacity, usage and pods to, as JSON")
	flags.DurationVar(&r.Period, "report-period", time.Minute, "time between reports while nothing changes")
	flags.DurationVar(&r.Timeout, "report-timeout", 15*time.Second, "time that the endpoint gets to take one report")
	flags.StringVar(&r.TokenFile, "report-token-file", "", "`file` of a bearer token, read for each report")
	flags.StringVar(&r.CAFile, "report-ca-file", "", "PEM `file` of the authorities that vouch for the report endpoint (default the host's)")
	flags.StringVar(&r.CertFile, "report-cert-file", "", "PEM `file` of a client certificate, read for each report")
	flags.StringVar(&r.KeyFile, "report-key-file", "", "PEM `file` of that certificate's key")
	flags.StringVar(&c.MetricsListen, "metrics-listen", "", "TCP `address`, such as 127.0.0.1:10249, that serves only metrics and health, without authentication")
}
