package rules

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"penstock/feature"
	"penstock/feature/cli"
	"penstock/internal/format"
	"penstock/internal/ruleset"
)

func newRulesCommand(load feature.Loader) *cobra.Command {
	test := &cobra.Command{
		Use: "test", Short: "Evaluate rules on records from standard input, one a line, with no broker", Args: cobra.NoArgs,
		Long: "Evaluate rules on records from standard input, one a line, with no broker.\n" +
			"It shows each record's result, the rules that hit, the output and, for a route, the destination.",
		Example: `  echo '{"id":7,"amount":0}' | penstock rules test --config penstock.yaml --topic payments
  penstock rules test --config penstock.yaml --ruleset 'sms|mail' -H channel=sms < samples.jsonl
  penstock rules test --config penstock.yaml --route split-payments < samples.jsonl
  penstock rules test --config penstock.yaml --topic orders --principal User:desk-1 < samples.jsonl`,
	}
	var of subject
	var lines cli.LineFormat
	flags := test.Flags()
	path := flags.StringP("config", "c", "", "YAML `file` with the rules")
	flags.StringVar(&of.ruleset, "ruleset", "", "a `name`, or a list: A,B for all, A|B for the first hit, A:B for each")
	flags.StringVar(&of.topic, "topic", "", "judge the records as writes to this `topic`, or with --principal as its records")
	flags.StringVar(&of.reader.Principal, "principal", "", "show what the reader of this `name` would get; a bare name is a User")
	flags.StringVar(&of.reader.ClientID, "client-id", "", "with --principal: its client `id`, which may end in ?filter=EXPRESSION")
	flags.StringVar(&of.route, "route", "", "send the records through the route of this `name`")
	flags.StringVar((*string)(&of.format), "format", "", "with --ruleset: json, avro or protobuf")
	output := flags.StringP("output", "o", "", "`format`: table, json or values; table if not given")
	lines.AddFlags(test)
	cobra.CheckErr(test.MarkFlagRequired("config"))
	test.MarkFlagsOneRequired("ruleset", "topic", "route")
	for _, other := range []string{"ruleset", "topic", "format"} {
		test.MarkFlagsMutuallyExclusive("route", other)
	}
	test.RunE = func(command *cobra.Command, _ []string) error {
		shape, err := cli.ParseOutputFormat(*output)
		if err = errors.Join(err, lines.ReadFlags(command), of.checkReader()); err != nil {
			return cli.Usage(err)
		}
		config, err := load(*path)
		if err != nil {
			return err
		}
		defer func() { _ = config.Close() }() // it has only evaluated
		registry := new(format.Registry)
		registry.Configure(config.SchemaRegistry)
		evaluate, err := evaluatorOf(config, of, registry)
		if err != nil {
			return cli.Usage(err)
		}
		shown := evaluationView(shape)
		if of.route != "" {
			shown = withDestinations(shown)
		}
		return printEvaluations(command.Context(), command.InOrStdin(), cli.NewRowWriter(command.OutOrStdout(), shape, shown), &lines, evaluate)
	}
	return cli.NewGroup("rules", "Try rulesets, routes and filters before they meet real records", test)
}

func evaluatorOf(config *feature.Config, of subject, registry *format.Registry) (ruleset.Evaluator, error) {
	if of.reader.Principal != "" {
		return feature.Find[ruleset.Readers](config.Settings).ReadEvaluator(of.reader.Principal, of.reader.ClientID, of.topic, registry)
	}
	return feature.Find[*settings](config.Settings).evaluator(of, feature.Find[ruleset.Router](config.Settings), registry)
}

type evaluatedLine struct {
	number int
	ruleset.Evaluation
}

func printEvaluations(ctx context.Context, in io.Reader, rows *cli.RowWriter[evaluatedLine], lines *cli.LineFormat, evaluate ruleset.Evaluator) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for batch := range cli.ReadBatches(ctx, in, lines.Record) {
		for _, line := range batch.Lines {
			record := line.Record.Kafka()
			note := noteOnBrokenJSON(record.Value)
			evaluation, err := evaluate(ctx, record)
			if err == nil {
				if evaluation.Reason != "" && !strings.Contains(evaluation.Reason, "is not JSON") {
					evaluation.Reason += note
				}
				err = rows.Write(evaluatedLine{line.Number, evaluation})
			}
			if err != nil {
				return errors.Join(fmt.Errorf("line %d: %w", line.Number, err), rows.Flush())
			}
		}
		if batch.Err != nil {
			return errors.Join(batch.Err, rows.Flush())
		}
	}
	return rows.Flush()
}

// noteOnBrokenJSON explains a miss that rules cannot, since to them such a value is only text.
func noteOnBrokenJSON(value []byte) string {
	if value = bytes.TrimSpace(value); len(value) > 0 && (value[0] == '{' || value[0] == '[') {
		if err := json.Unmarshal(value, new(json.RawMessage)); err != nil {
			return fmt.Sprintf("; the value is not JSON (%v), so every path is null", err)
		}
	}
	return ""
}

func evaluationView(shape cli.OutputFormat) cli.View[evaluatedLine] {
	return cli.View[evaluatedLine]{
		Columns: []string{"LINE", "RESULT", "VERDICT", "HITS", "HEADERS", "VALUE", "REASON"},
		Cells: func(l evaluatedLine) []string {
			result, headers := "-", []string(nil)
			if l.Result != nil {
				result = fmt.Sprint(*l.Result)
			}
			for _, header := range l.Record.Headers {
				headers = append(headers, header.Key+"="+string(header.Value))
			}
			return []string{
				fmt.Sprint(l.number), result, cli.OrDash(l.Verdict), cli.OrDash(strings.Join(l.Hits, ",")), cli.OrDash(strings.Join(headers, ",")),
				cli.OrDash(string(l.Record.Value)), cli.OrDash(l.Reason),
			}
		},
		Value: func(l evaluatedLine) string {
			if shape == cli.FormatValues {
				return string(l.Record.Value)
			}
			text, _ := json.Marshal(showEvaluation(l.Evaluation)) // its raw parts were just made
			return string(text)
		},
	}
}

// withDestinations adds a route's columns after the line's number.
func withDestinations(shown cli.View[evaluatedLine]) cli.View[evaluatedLine] {
	others := shown.Cells
	shown.Columns = slices.Insert(shown.Columns, 1, "RULE", "DESTINATION", "KEY")
	shown.Cells = func(l evaluatedLine) []string {
		var destinations []string
		for _, to := range l.Destinations {
			text := fmt.Sprint(to["service"])
			for _, name := range slices.Sorted(maps.Keys(to)) {
				if name != "service" {
					text += fmt.Sprint(" ", name, "=", to[name])
				}
			}
			destinations = append(destinations, text)
		}
		return slices.Insert(others(l), 1, cli.OrDash(l.Rule), cli.OrDash(strings.Join(destinations, "; ")), cli.OrDash(string(l.Record.Key)))
	}
	return shown
}
