// Package cli is what a feature needs for its commands: calls to a running proxy's
// HTTP API, the output formats, records from standard input, and exit statuses.
// Its values belong to the command's goroutine.
package cli

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// The exit statuses.
const (
	ExitDone   = 0
	ExitFailed = 1
	ExitUsage  = 2
)

// UsageError marks a mistake in the arguments or the config, which exits with ExitUsage.
type UsageError struct{ error }

func (e UsageError) Unwrap() error { return e.error }

// Usage makes a UsageError of err.
func Usage(err error) error { return UsageError{err} }

// Usagef makes a UsageError.
func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }

// NewGroup makes a command that only has subcommands.
func NewGroup(name, summary string, members ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{Use: name, Short: summary}
	group.AddCommand(members...)
	return group
}

// GivenFlags turns the flags that the user set into parameters of the same names.
func GivenFlags(command *cobra.Command, names ...string) url.Values {
	query := url.Values{}
	for _, name := range names {
		if flag := command.Flag(name); flag.Changed {
			query.Set(strings.ReplaceAll(name, "-", "_"), flag.Value.String())
		}
	}
	return query
}

// Names accepts so many arguments, none of them empty.
func Names(count int) cobra.PositionalArgs {
	return cobra.MatchAll(cobra.ExactArgs(count), func(_ *cobra.Command, args []string) error {
		if slices.Contains(args, "") {
			return Usagef("a name must not be empty")
		}
		return nil
	})
}
