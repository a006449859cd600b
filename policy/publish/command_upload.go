package publish

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"penstock/feature/cli"
	"penstock/internal/backoff"
	"penstock/internal/publish"
)

// retryPause is short enough to keep a place in a lease's line.
const retryPause = 50 * time.Millisecond

var errInterrupted = errors.New("interrupted")

// upload sends batches one after the other, and knows what became of each line.
type upload struct {
	remote      *cli.Remote
	path        string
	patience    time.Duration
	interrupted <-chan struct{}

	written int
	// Every line up to settled is written. batch is those after it that were read.
	settled  int
	batch    []cli.InputLine
	statuses []publish.Status
}

// run lets a request finish when it is interrupted, so as to know its outcome.
func (u *upload) run(ctx context.Context, batches <-chan cli.InputBatch) error {
	for {
		select {
		case <-u.interrupted:
			return u.account(errInterrupted)
		case batch, more := <-batches:
			if !more {
				return nil
			}
			if err := cmp.Or(u.deliver(ctx, batch.Lines), batch.Err); err != nil {
				return u.account(err)
			}
		}
	}
}

// deliver sends again what certainly was not written. That keeps the order, since
// in each partition those are the last lines.
func (u *upload) deliver(ctx context.Context, lines []cli.InputLine) error {
	if len(lines) == 0 {
		return nil
	}
	u.batch, u.statuses = lines, slices.Repeat([]publish.Status{publish.NotWritten}, len(lines))
	retries := backoff.Policy{First: retryPause, Max: time.Second}
	for most, failures, began := len(lines), 0, time.Now(); ; {
		var pending []int
		for i, status := range u.statuses {
			if status == publish.NotWritten && len(pending) < most {
				pending = append(pending, i)
			}
		}
		if len(pending) == 0 {
			break
		}
		sent := time.Now()
		receipts, err := u.post(ctx, pending)
		refused, _ := errors.AsType[*cli.Refusal](err)
		switch {
		case err == nil:
		case refused == nil || slices.Contains(u.statuses, publish.Unknown):
			return err
		case refused.Status == http.StatusRequestEntityTooLarge && !receipts && len(pending) > 1:
			most = len(pending) / 2
		case refused.Status != http.StatusServiceUnavailable || time.Since(began) >= u.patience:
			return err
		default:
			select {
			case <-u.interrupted:
				return fmt.Errorf("%w: %w", errInterrupted, err)
			case <-time.After(max(retryPause, retries.Delay(failures)-time.Since(sent))):
				failures++
			}
		}
	}
	u.written, u.settled, u.batch, u.statuses = u.written+len(lines), lines[len(lines)-1].Number, nil, nil
	return nil
}

// post sends some of the batch's lines, and notes their statuses. It reports
// whether the proxy spoke of each.
func (u *upload) post(ctx context.Context, pending []int) (receipts bool, err error) {
	records := make([]cli.PostedRecord, len(pending))
	for i, at := range pending {
		records[i] = u.batch[at].Record
	}
	var answer struct {
		Record  *int
		Records []struct{ Status publish.Status }
	}
	body, err := u.remote.Send(ctx, http.MethodPost, u.path, nil, map[string]any{"records": records})
	refused, _ := errors.AsType[*cli.Refusal](err)
	if err == nil {
		defer func() { _ = body.Close() }()
		if json.NewDecoder(body).Decode(&answer) != nil || len(answer.Records) != len(pending) {
			answer.Records, err = nil, errors.New("the answer was cut short, or is not Penstock's")
		}
	} else if refused != nil {
		_ = json.Unmarshal(refused.Document, &answer) // it has been read once already
	}
	receipts = len(answer.Records) == len(pending)
	for i, at := range pending {
		switch {
		case receipts && (answer.Records[i].Status == publish.Written || answer.Records[i].Status == publish.NotWritten && err != nil):
			u.statuses[at] = answer.Records[i].Status
		case receipts || !cli.DidNothing(err):
			u.statuses[at], err = publish.Unknown, cmp.Or(err, errors.New("the answer is not Penstock's"))
		}
	}
	switch {
	case err == nil:
	case answer.Record != nil && *answer.Record >= 0 && *answer.Record < len(pending):
		err = fmt.Errorf("line %d: %w", u.batch[pending[*answer.Record]].Number, err)
	case refused != nil && refused.Status == http.StatusRequestEntityTooLarge && len(pending) == 1:
		err = fmt.Errorf("line %d: %w", u.batch[pending[0]].Number, err)
	}
	return receipts, err
}

// lineRange is a run of lines. An open one, whose last is 0, goes to the end of the input.
type lineRange struct{ first, last int }

func (r lineRange) String() string {
	switch r.last {
	case 0:
		return strconv.Itoa(r.first) + " to the end"
	case r.first:
		return strconv.Itoa(r.first)
	}
	return fmt.Sprintf("%d-%d", r.first, r.last)
}

// account adds to a failure what became of every line. Empty lines count with the next.
func (u *upload) account(cause error) error {
	ranges := map[publish.Status][]lineRange{}
	next := 1
	add := func(status publish.Status, last int) {
		if list := ranges[status]; len(list) > 0 && list[len(list)-1].last == next-1 {
			list[len(list)-1].last = last
		} else {
			ranges[status] = append(list, lineRange{next, last})
		}
		next = last + 1
	}
	if u.settled > 0 {
		add(publish.Written, u.settled)
	}
	for i, line := range u.batch {
		add(u.statuses[i], line.Number)
	}
	add(publish.NotWritten, 0)
	list := func(status publish.Status) string {
		texts := make([]string, len(ranges[status]))
		for i, r := range ranges[status] {
			texts[i] = r.String()
		}
		return cmp.Or(strings.Join(texts, ", "), "none")
	}
	err := fmt.Errorf("%w\nlines written: %s\nlines not written: %s", cause, list(publish.Written), list(publish.NotWritten))
	if len(ranges[publish.Unknown]) > 0 {
		err = fmt.Errorf("%w\nlines that may have been written: %s", err, list(publish.Unknown))
	}
	return err
}
