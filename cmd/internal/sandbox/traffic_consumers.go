package sandbox

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/wake"
)

const (
	// An auditor keeps up with the payments' mean pace but not with their peak, so its lag comes and goes.
	auditTime = 85 * time.Millisecond
	mailTime  = 200 * time.Millisecond
)

func audit(ctx context.Context, connect connector, name string) error {
	return consume(ctx, connect, name, "auditors", "payments", auditTime, func(*kgo.Record) string { return "" })
}

func job(serial int) *kgo.Record {
	domain := "example.com"
	switch {
	case serial%100 == 2:
		domain = "nowhere.invalid"
	case serial%15 == 0:
		domain = "busy.example.com"
	}
	return &kgo.Record{Value: fmt.Appendf(nil, `{"to":"customer-%d@%s","template":%q}`, serial, domain, oneOf("receipt", "shipped", "reminder"))}
}

func mail(ctx context.Context, connect connector, name string) error {
	return consume(ctx, connect, name, "mailers", "jobs.mailers", mailTime, func(job *kgo.Record) string {
		isFirst := slices.ContainsFunc(job.Headers, func(h kgo.RecordHeader) bool { return h.Key == "penstock-attempt" && string(h.Value) == "1" })
		switch {
		case bytes.Contains(job.Value, []byte(".invalid")):
			return "reject:the domain has no mail server"
		case bytes.Contains(job.Value, []byte("@busy.")) && isFirst:
			return "nack:the mail server is busy"
		}
		return ""
	})
}

// consume spends some time on each record, and commits it with the metadata that verdict gives.
func consume(ctx context.Context, connect connector, name, group, topic string, each time.Duration, verdict func(*kgo.Record) string) error {
	client, err := connect(name, append(memberOf(group, topic), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll())...)
	if err != nil {
		return err
	}
	defer client.CloseAllowingRebalance()
	for ctx.Err() == nil {
		for record := range client.PollRecords(ctx, 1).RecordsAll() {
			wake.Pause(ctx, each)
			// A commit fails while an operator pauses the group. The sample can spare that verdict.
			_ = client.CommitRecords(kgo.PreCommitFnContext(ctx, func(commit *kmsg.OffsetCommitRequest) error {
				commit.Topics[0].Partitions[0].Metadata = new(verdict(record))
				return nil
			}), record)
		}
		client.AllowRebalance()
	}
	return nil
}
