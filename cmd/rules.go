package cmd

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/admin"
	"penstock/internal/config"
	"penstock/internal/format"
	"penstock/policy/rules"
)

func newRulesCommand(plugins []rules.Plugin) *cobra.Command {
	test := &cobra.Command{
		Use: "test", Short: "Evaluate rules on records from standard input, one a line, with no broker", Args: cobra.NoArgs,
		Long: "Evaluate rules on records from standard input, one a line, with no broker.\n" +
			"It shows each record's result, the rules that hit, the output and, for a route, the destination.",
		Example: `  echo '{"id":7,"amount":0}' | penstock rules test --config penstock.yaml --topic payments
  penstock rules test --config penstock.yaml --ruleset 'sms|mail' -H channel=sms < samples.jsonl
  penstock rules test --config penstock.yaml --route split-payments < samples.jsonl`,
	}
	var trial rules.Trial
	var lines lineFormat
	flags := test.Flags()
	path := flags.StringP("config", "c", "", "YAML `file` with the rules")
	flags.StringVar(&trial.Ruleset, "ruleset", "", "a `name`, or a list: A,B for all, A|B for the first hit, A:B for each")
	flags.StringVar(&trial.Topic, "topic", "", "judge the records as writes to this `topic`")
	route := flags.String("route", "", "send the records through the route of this `name`")
	flags.StringVar((*string)(&trial.Format), "format", "", "with --ruleset: json, avro or protobuf")
	output := flags.StringP("output", "o", "", "`format`: table, json or values; table if not given")
	lines.addFlags(test)
	cobra.CheckErr(test.MarkFlagRequired("config"))
	test.MarkFlagsOneRequired("ruleset", "topic", "route")
	for _, other := range []string{"ruleset", "topic", "format"} {
		test.MarkFlagsMutuallyExclusive("route", other)
	}
	test.RunE = func(command *cobra.Command, _ []string) error {
		shape, err := parseOutputFormat(*output)
		if err = errors.Join(err, lines.readFlags(command)); err != nil {
			return usageError{err}
		}
		// No broker is reached, so a file that has only rules will do.
		source := &config.Source{Path: *path, Plugins: plugins, Overrides: []config.Override{{Key: "upstream.brokers", Value: "none.invalid:9092"}}}
		settings, err := source.Load(nil)
		if err != nil {
			return usageError{err}
		}
		defer func() { _ = settings.Book().Close() }() // it has only evaluated
		registry := new(format.Registry)
		registry.Configure(settings.SchemaRegistry)
		var evaluate rules.Evaluator
		shown := evaluationView(shape)
		if *route != "" {
			evaluate, err = settings.Plan().Evaluator(*route, registry)
			shown = withDestinations(shown)
		} else {
			evaluate, err = settings.Book().Evaluator(trial, registry)
		}
		if err != nil {
			return usageError{err}
		}
		return printEvaluations(command.Context(), command.InOrStdin(), newRowWriter(command.OutOrStdout(), shape, shown), &lines, evaluate)
	}
	return newCommandGroup("rules", "Try rulesets and routes before they meet real records", test)
}

type evaluatedLine struct {
	number int
	rules.Evaluation
}

func printEvaluations(ctx context.Context, in io.Reader, rows *rowWriter[evaluatedLine], lines *lineFormat, evaluate rules.Evaluator) error {
	input := lineReader{in: bufio.NewReader(in), convert: lines.record}
	for ended := false; !ended; {
		var batch inputBatch
		batch, ended = input.batch()
		for _, line := range batch.lines {
			record := line.record.kafka()
			note := noteOnBrokenJSON(record.Value)
			evaluation, err := evaluate(ctx, record)
			if err == nil {
				if evaluation.Reason != "" && !strings.Contains(evaluation.Reason, "is not JSON") {
					evaluation.Reason += note
				}
				err = rows.write(evaluatedLine{line.number, evaluation})
			}
			if err != nil {
				return errors.Join(fmt.Errorf("line %d: %w", line.number, err), rows.flush())
			}
		}
		if batch.err != nil {
			return errors.Join(batch.err, rows.flush())
		}
	}
	return rows.flush()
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

func evaluationView(shape outputFormat) view[evaluatedLine] {
	return view[evaluatedLine]{
		columns: []string{"LINE", "RESULT", "VERDICT", "HITS", "HEADERS", "VALUE", "REASON"},
		cells: func(l evaluatedLine) []string {
			result, headers := "-", []string(nil)
			if l.Result != nil {
				result = fmt.Sprint(*l.Result)
			}
			for _, header := range l.Record.Headers {
				headers = append(headers, header.Key+"="+string(header.Value))
			}
			return []string{
				fmt.Sprint(l.number), result, orDash(l.Verdict), orDash(strings.Join(l.Hits, ",")), orDash(strings.Join(headers, ",")),
				orDash(string(l.Record.Value)), orDash(l.Reason),
			}
		},
		value: func(l evaluatedLine) string {
			if shape == formatValues {
				return string(l.Record.Value)
			}
			text, _ := json.Marshal(admin.ShowEvaluation(l.Evaluation)) // its raw parts were just made
			return string(text)
		},
	}
}

// withDestinations adds a route's columns after the line's number.
func withDestinations(shown view[evaluatedLine]) view[evaluatedLine] {
	others := shown.cells
	shown.columns = slices.Insert(shown.columns, 1, "RULE", "DESTINATION", "KEY")
	shown.cells = func(l evaluatedLine) []string {
		var places []string
		for _, to := range l.Destinations {
			place := fmt.Sprint(to["service"])
			for _, name := range slices.Sorted(maps.Keys(to)) {
				if name != "service" {
					place += fmt.Sprint(" ", name, "=", to[name])
				}
			}
			places = append(places, place)
		}
		return slices.Insert(others(l), 1, orDash(l.Rule), orDash(strings.Join(places, "; ")), orDash(string(l.Record.Key)))
	}
	return shown
}

// kafka is the record that the API would make of a posted one.
func (p postedRecord) kafka() *kgo.Record {
	decode := func(text *string, encoding string) []byte {
		if text == nil {
			return nil
		} else if encoding != "base64" {
			return []byte(*text)
		}
		data, _ := base64.StdEncoding.DecodeString(*text) // it was encoded a moment ago
		return data
	}
	record := &kgo.Record{Key: decode(p.Key, p.KeyEncoding), Value: decode(p.Value, p.Encoding), Partition: *cmp.Or(p.Partition, new(int32)), Timestamp: time.Now()}
	for _, name := range slices.Sorted(maps.Keys(p.Headers)) {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(p.Headers[name])})
	}
	return record
}
