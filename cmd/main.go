// Package cmd is the penstock command line. It owns the list of features, and the
// commands that belong to none of them. Main takes over the process: its
// arguments, its signals and its exit status.
package cmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"penstock/feature"
	"penstock/feature/cli"
)

// Main runs the command line and exits. Each of the extras is one of these:
//
//   - a feature.Feature, with its config keys, interceptors, HTTP routes and commands;
//   - a proxy.Interceptor;
//   - a rules.Plugin, which a config's rulesets may name.
//
// Their interceptors see a request in the order given, before those of Penstock's own features.
// They find every Topic of Request.Produce filled in, even where the client sent only an id.
func Main(extras ...any) {
	os.Exit(run(context.Background(), os.Args[1:], os.Stdout, os.Stderr, extras...))
}

func newRootCommand(features []feature.Feature) *cobra.Command {
	root := cli.NewGroup("penstock", "A Kafka proxy with producer leases, subscription modes, tables and rules",
		newServeCommand(features), newDevCommand(features), newCheckCommand(features), newBenchCommand(), newVersionCommand())
	for _, f := range features {
		if f.Commands != nil {
			root.AddCommand(f.Commands(offlineLoader(features))...)
		}
	}
	root.SilenceErrors, root.SilenceUsage = true, true
	return root
}

// checkCommandNames refuses a name that is taken, where cobra would run whichever command came first.
func checkCommandNames(root *cobra.Command) error {
	taken := map[string]bool{"help": true, "completion": true}
	for _, command := range root.Commands() {
		for _, name := range append([]string{command.Name()}, command.Aliases...) {
			if taken[name] {
				return fmt.Errorf("two commands are named %q; give each a name of its own", name)
			}
			taken[name] = true
		}
	}
	return nil
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer, extras ...any) int {
	all, err := features(extras...)
	root := newRootCommand(all)
	if err = cmp.Or(err, checkCommandNames(root)); err != nil {
		_, _ = fmt.Fprintln(stderr, "penstock:", err)
		return cli.ExitFailed
	}
	root.SetArgs(append([]string{}, args...)) // cobra reads os.Args in place of nil
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.InitDefaultCompletionCmd()
	root.SetHelpCommand(newHelpCommand())
	began := false
	prepare(root, &began)

	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return cli.ExitDone
	}
	_, _ = fmt.Fprintf(stderr, "penstock: %s\n", cli.PrintableLines(err.Error()))
	if !began {
		_, _ = fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", command.CommandPath())
		return cli.ExitUsage
	}
	if _, wrong := errors.AsType[cli.UsageError](err); wrong {
		return cli.ExitUsage
	}
	return cli.ExitFailed
}

// prepare tells cobra's own errors, which are all about usage, from those of a
// command that began. It also makes a group refuse an unknown subcommand, where
// cobra would print the help and succeed.
func prepare(command *cobra.Command, began *bool) {
	for _, child := range command.Commands() {
		prepare(child, began)
	}
	if work := command.RunE; work != nil {
		command.RunE = func(c *cobra.Command, args []string) error {
			*began = true
			return work(c, args)
		}
	} else if command.Run == nil && command.HasSubCommands() {
		command.Args, command.RunE = cobra.ArbitraryArgs, refuseSubcommand
	}
}

func refuseSubcommand(group *cobra.Command, args []string) error {
	if len(args) == 0 {
		if group.HasParent() {
			return errors.New("a subcommand is required")
		}
		return group.Help()
	}
	group.SuggestionsMinimumDistance = 2
	if near := group.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return fmt.Errorf("unknown command %q", args[0])
}

// newHelpCommand differs from cobra's in that an unknown topic is wrong usage.
func newHelpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "help [command]",
		Short: "Show a command's help",
		RunE: func(command *cobra.Command, args []string) error {
			topic, rest, err := command.Root().Find(args)
			if err != nil {
				return err
			}
			if len(rest) > 0 {
				return refuseSubcommand(topic, rest)
			}
			topic.InitDefaultHelpFlag()
			return topic.Help()
		},
	}
}
