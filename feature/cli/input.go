package cli

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// A batch fits the default admin.max_body_bytes, and its refusal maxProblemBytes.
	maxBatchLines = 500
	maxBatchBytes = 256 << 10
	maxLineBytes  = 16 << 20
)

// InputLine is a record, and the number of the line that it came from.
type InputLine struct {
	Number int
	Record PostedRecord
}

// InputBatch is some lines, and then perhaps why no more could be read.
type InputBatch struct {
	Lines []InputLine
	Err   error
}

// ReadBatches reads until the input or ctx ends. A batch does not wait for lines
// that have yet to arrive, so a slow pipe is written as it comes. The channel is
// closed only at the end of the input.
func ReadBatches(ctx context.Context, input io.Reader, convert func(string) (PostedRecord, error)) <-chan InputBatch {
	batches := make(chan InputBatch)
	lines := lineReader{in: bufio.NewReaderSize(input, maxBatchBytes), convert: convert}
	go func() {
		for ended := false; !ended; {
			var batch InputBatch
			batch, ended = lines.batch()
			select {
			case batches <- batch:
			case <-ctx.Done():
				return
			}
		}
		close(batches)
	}()
	return batches
}

type lineReader struct {
	in      *bufio.Reader
	convert func(string) (PostedRecord, error)
	number  int
	begun   bool
}

func (r *lineReader) batch() (batch InputBatch, ended bool) {
	for size := 0; len(batch.Lines) < maxBatchLines && size < maxBatchBytes && (size == 0 || r.hasLine()); {
		line, err := r.next()
		if ended = errors.Is(err, io.EOF); ended {
			err = nil
		}
		if err == nil && len(bytes.Trim(line, " \t\r")) > 0 {
			var record PostedRecord
			if record, err = r.record(line); err == nil {
				batch.Lines, size = append(batch.Lines, InputLine{r.number, record}), size+len(line)
			}
		}
		if err != nil {
			batch.Err = fmt.Errorf("line %d: %w", r.number, err)
		}
		if ended || err != nil {
			return batch, true
		}
	}
	return batch, false
}

// record refuses what would otherwise be written as nonsense, with no word of it.
func (r *lineReader) record(line []byte) (PostedRecord, error) {
	first := !r.begun
	r.begun = true
	switch {
	case first && slices.Contains([]string{"{", "[", "[{"}, string(bytes.TrimSpace(line))):
		return PostedRecord{}, errors.New("it opens JSON that runs over several lines; put each value on one, with jq -c, or for an array with jq -c '.[]'")
	case first && bytes.HasPrefix(line, []byte("```")):
		return PostedRecord{}, errors.New("it is a Markdown fence, pasted with the records; remove it")
	case isJSONInAnotherEncoding(line):
		return PostedRecord{}, errors.New("it is JSON, but not UTF-8; convert the input, as with iconv -f WINDOWS-1252 -t UTF-8 or iconv -f UTF-16LE -t UTF-8")
	}
	return r.convert(string(line))
}

func (r *lineReader) hasLine() bool {
	arrived, _ := r.in.Peek(r.in.Buffered())
	return bytes.IndexByte(arrived, '\n') >= 0
}

// next gives a line without its ending. The last one comes with io.EOF.
func (r *lineReader) next() (line []byte, err error) {
	r.number++
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		part, err = r.in.ReadSlice('\n')
		if line = append(line, part...); len(line) > maxLineBytes {
			return nil, fmt.Errorf("it is longer than %d bytes", maxLineBytes)
		}
	}
	if r.number == 1 {
		if bytes.HasPrefix(line, []byte{0xff, 0xfe}) || bytes.HasPrefix(line, []byte{0xfe, 0xff}) {
			utf16 := io.MultiReader(bytes.NewReader(line), r.in)
			r.in, r.number = bufio.NewReaderSize(transform.NewReader(utf16, unicode.BOMOverride(transform.Nop)), maxBatchBytes), 0
			return r.next()
		}
		if errors.Is(err, io.EOF) && bytes.Contains(bytes.TrimRight(line, "\r"), []byte("\r")) {
			return nil, errors.New(`the input has carriage returns and no line feed; if they end its lines, convert it with tr '\r' '\n', and otherwise add a line feed at its end`)
		}
	}
	// Files that were joined each bring their own byte-order mark.
	line = bytes.TrimPrefix(line, []byte("\uFEFF"))
	return bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r")), err
}

// isJSONInAnotherEncoding tells a file that was saved wrongly from binary values, which are kept.
func isJSONInAnotherEncoding(line []byte) bool {
	if utf8.Valid(line) && bytes.IndexByte(line, 0) < 0 {
		return false
	}
	// UTF-16 with no byte-order mark has a zero beside each ASCII character. The Schema Registry's frame has fewer.
	if 3*bytes.Count(line, []byte{0}) > len(line) {
		line = bytes.ReplaceAll(line, []byte{0}, nil)
	}
	return bytes.ContainsAny(line, "{[") && json.Valid(line)
}
