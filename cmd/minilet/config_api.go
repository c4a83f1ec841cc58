package main

import (
	"github.com/spf13/pflag"

	"github.com/minilet/minilet/agent"
)

func apiSettings(flags *pflag.FlagSet, c *agent.APIConfig) {
	flags.StringVar(&c.Listen, "api-listen", "", "`address` on which kubectl is served over TLS, such as :6443, in place of 127.0.0.1:6487; 'minilet kubeconfig' prints the credentials")
}
