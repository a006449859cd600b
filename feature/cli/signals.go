package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// UntilInterrupted returns a context that ends at SIGINT or SIGTERM, for a
// command that has something to finish first. A second signal exits at once.
// Call release when the command is done.
func UntilInterrupted(command *cobra.Command) (ctx context.Context, release func()) {
	ctx, cancel := context.WithCancel(command.Context())
	signals, released := make(chan os.Signal, 2), make(chan struct{})
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		for range 2 {
			select {
			case <-signals:
				cancel()
			case <-released:
				return
			}
		}
		_, _ = fmt.Fprintln(command.ErrOrStderr(), "penstock: stopped at once by a second signal")
		os.Exit(ExitFailed)
	}()
	return ctx, func() {
		signal.Stop(signals)
		close(released)
		cancel()
	}
}
