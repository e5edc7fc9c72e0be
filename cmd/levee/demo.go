package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"levee/internal/demo"
)

func demoCommand() *cobra.Command {
	var d demo.Demo
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Try Levee on private Postgres and Redis servers with sample shops",
		Long: `Starts private Postgres and Redis servers on loopback, fills a table of shops,
serves the shipped config.yaml and prints what to try. Data is kept between runs.

It uses the server programs that are installed, and fetches missing ones from
conda-forge or the system's package manager. It never touches a running server.`,
		Example: "  levee demo\n  levee demo --listen 127.0.0.1:7000",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			d.Out = cmd.OutOrStdout()
			err := d.Run(cmd.Context(), serve)
			if errors.Is(err, context.Canceled) {
				return nil
			}
			return err
		},
	}
	cmd.Flags().StringVar(&d.Dir.Path, "dir", "", "where to keep the data (default: levee/demo in the cache directory)")
	cmd.Flags().StringVar(&d.Listen, "listen", "", "address for Redis clients (default: 127.0.0.1:6380 if it is free)")
	cmd.Flags().StringVar(&d.Admin, "admin", "", "address for metrics and the status page (default: 127.0.0.1:9380 if it is free)")
	return cmd
}
