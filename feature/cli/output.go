package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"penstock/internal/setting"
)

// OutputFormat is the value of --output.
type OutputFormat string

// The output formats.
const (
	FormatTable  OutputFormat = "table"  // aligned columns under a heading
	FormatJSON   OutputFormat = "json"   // the API's answer, as it came
	FormatValues OutputFormat = "values" // a line for each item, and no heading
)

// rowsAlignedTogether bounds what a table holds back in order to align it.
const rowsAlignedTogether = 1000

// ParseOutputFormat takes an empty text for FormatTable.
func ParseOutputFormat(text string) (OutputFormat, error) {
	format := OutputFormat(text)
	err := setting.Choose("--output", &format, FormatTable, FormatJSON, FormatValues)
	return format, err
}

// View says how items of type T look in the table and values formats.
type View[T any] struct {
	Columns []string
	Cells   func(T) []string
	// Value is an item's line in the values format, written as it is. If nil,
	// the line is the cells with tabs between them.
	Value func(T) string
}

// PrintList prints the list in one field of the API's answer, as it arrives.
func PrintList[T any](ctx context.Context, remote *Remote, path string, query url.Values, field string, v View[T]) error {
	return PrintAnswer(ctx, remote, http.MethodGet, path, query, v, func(answer *json.Decoder, each func(T) error) error {
		return DecodeList(answer, field, each, nil)
	})
}

// PrintItem prints an answer that is a single item.
func PrintItem[T any](ctx context.Context, remote *Remote, path string, query url.Values, v View[T]) error {
	return PrintAnswer(ctx, remote, http.MethodGet, path, query, v, DecodeItem[T])
}

// PrintAnswer makes a call with no body, and prints the items that decode finds.
func PrintAnswer[T any](ctx context.Context, remote *Remote, method, path string, query url.Values, v View[T],
	decode func(*json.Decoder, func(T) error) error,
) error {
	body, err := remote.Call(ctx, method, path, query)
	if err != nil {
		return err
	}
	return PrintBody(remote, body, v, decode)
}

// PrintBody prints an answer, and closes it.
func PrintBody[T any](remote *Remote, body io.ReadCloser, v View[T], decode func(*json.Decoder, func(T) error) error) (err error) {
	defer func() { _ = body.Close() }()
	if remote.Format == FormatJSON {
		// Decoding beside the copy tells a whole answer from a part, or from a web page.
		err = decode(json.NewDecoder(io.TeeReader(body, remote.Out)), func(T) error { return nil })
		if err == nil {
			_, err = io.Copy(remote.Out, body)
		}
	} else {
		rows := NewRowWriter(remote.Out, remote.Format, v)
		err = errors.Join(decode(json.NewDecoder(body), rows.Write), rows.Flush())
	}
	if err != nil {
		return fmt.Errorf("the output is incomplete: %w", err)
	}
	return nil
}

// Remark says on standard error what the table and values formats leave out of an answer.
func (r *Remote) Remark(format string, args ...any) {
	if r.Format != FormatJSON {
		_, _ = fmt.Fprintln(r.errOut, "penstock:", Printable(fmt.Sprintf(format, args...))) // there is nowhere else to report to
	}
}

// DecodeItem takes the whole answer for one item.
func DecodeItem[T any](answer *json.Decoder, each func(T) error) error {
	var item T
	if err := answer.Decode(&item); err != nil {
		return err
	}
	return each(item)
}

// DecodeList takes the items from one field. It also decodes the fields that others names, into the pointers that it has for them.
func DecodeList[T any](answer *json.Decoder, field string, each func(T) error, others map[string]any) error {
	if err := expectToken(answer, '{'); err != nil {
		return err
	}
	found := false
	for answer.More() {
		token, err := answer.Token()
		if err != nil {
			return err
		}
		switch name, _ := token.(string); {
		case name == field:
			found, err = true, decodeItems(answer, each)
		case others[name] != nil:
			err = answer.Decode(others[name])
		default:
			err = answer.Decode(new(json.RawMessage))
		}
		if err != nil {
			return err
		}
	}
	if !found {
		return fmt.Errorf("the answer has no %q list", field)
	}
	return expectToken(answer, '}')
}

func decodeItems[T any](answer *json.Decoder, each func(T) error) error {
	err := expectToken(answer, '[')
	for err == nil && answer.More() {
		err = DecodeItem(answer, each)
	}
	if err != nil {
		return err
	}
	return expectToken(answer, ']')
}

func expectToken(answer *json.Decoder, want json.Delim) error {
	got, err := answer.Token()
	if err == nil && got != want {
		return fmt.Errorf("the answer has %v where %v belongs", got, want)
	}
	return err
}

// RowWriter prints items in the table or values format.
type RowWriter[T any] struct {
	view    View[T]
	out     *bufio.Writer
	aligned *tabwriter.Writer // nil in the values format
	count   int
}

// NewRowWriter begins with the heading, if the format has one.
func NewRowWriter[T any](out io.Writer, format OutputFormat, v View[T]) *RowWriter[T] {
	rows := &RowWriter[T]{view: v, out: bufio.NewWriter(out)}
	if format == FormatTable {
		rows.aligned = tabwriter.NewWriter(rows.out, 0, 0, 2, ' ', 0)
		// A failed write sticks in the buffer, and Flush reports it.
		_ = WriteCells(rows.aligned, v.Columns)
	}
	return rows
}

func (r *RowWriter[T]) Write(item T) error {
	switch {
	case r.aligned != nil:
		if r.count++; r.count%rowsAlignedTogether == 0 {
			if err := r.aligned.Flush(); err != nil {
				return err
			}
		}
		return WriteCells(r.aligned, r.view.Cells(item))
	case r.view.Value != nil:
		_, err := fmt.Fprintln(r.out, r.view.Value(item))
		return err
	}
	return WriteCells(r.out, r.view.Cells(item))
}

// Flush prints what has been held back.
func (r *RowWriter[T]) Flush() error {
	if r.aligned != nil {
		if err := r.aligned.Flush(); err != nil {
			return err
		}
	}
	return r.out.Flush()
}

// WriteCells prints one line, with tabs between its cells.
func WriteCells(out io.Writer, cells []string) error {
	shown := make([]string, len(cells))
	for i, cell := range cells {
		shown[i] = Printable(cell)
	}
	_, err := fmt.Fprintln(out, strings.Join(shown, "\t"))
	return err
}

// Printable escapes what would let a client's text move the cursor, recolour
// the terminal or forge a row.
func Printable(text string) string {
	var shown strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			shown.WriteRune(r)
		} else {
			shown.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return shown.String()
}

// PrintableLines is Printable, but keeps line breaks.
func PrintableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Printable(line)
	}
	return strings.Join(lines, "\n")
}
