package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/minilet/minilet/agent"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this host can run pods",
		Long: `Check the settings, containerd, the OCI runtime, CNI, cgroups, hugepages, swap and minilet's directories.

Each problem comes with its fix, and a fault makes the exit code 1. Nothing is changed.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := loadConfig(cmd)
			if err != nil {
				return printFindings(cmd.OutOrStdout(), []agent.Finding{{
					Severity: agent.Fault, Subject: "config", Detail: err.Error(), Fix: "correct it, then run the other checks with 'minilet doctor'",
				}})
			}
			return printFindings(cmd.OutOrStdout(), agent.Doctor(cmd.Context(), config))
		},
	}
	addAgentFlags(cmd)
	return cmd
}

// printFindings writes a line for each, and fails if any is a fault.
func printFindings(out io.Writer, findings []agent.Finding) error {
	var verdict error
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, finding := range findings {
		text := strings.ReplaceAll(finding.Detail, "\n", "; ")
		if finding.Fix != "" {
			text += ". Fix: " + finding.Fix
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", finding.Severity, finding.Subject, text)
		if finding.Severity == agent.Fault {
			verdict = exitCode(1)
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	return verdict
}
