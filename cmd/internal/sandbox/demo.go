package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// writeInterval keeps the holder's connection, and so its lease, alive.
	writeInterval = 10 * time.Second
	retryInterval = 250 * time.Millisecond
	rivalTimeout  = 30 * time.Second
)

// Demonstrate holds the sample's lease and group through the proxy until ctx
// ends. It sends a second client after each, and tells what became of it, so that the
// policies can be seen with no client installed. tell is called from several
// goroutines.
func Demonstrate(ctx context.Context, proxy string, tell func(string)) error {
	connect := connectorTo(proxy)
	var running sync.WaitGroup
	var leaseErr, groupErr error
	running.Go(func() { leaseErr = holdLease(ctx, connect, tell) })
	running.Go(func() { groupErr = holdGroup(ctx, connect, tell) })
	running.Wait()
	return errors.Join(leaseErr, groupErr)
}

type connector func(name string, options ...kgo.Opt) (*kgo.Client, error)

func connectorTo(proxy string) connector {
	return func(name string, options ...kgo.Opt) (*kgo.Client, error) {
		return kgo.NewClient(slices.Concat([]kgo.Opt{
			kgo.SeedBrokers(proxy), kgo.ClientID(name), kgo.DefaultProduceTopic(demoTopic),
			kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MetadataMinAge(retryInterval),
		}, options)...)
	}
}

func memberOf(group, topic string) []kgo.Opt {
	return []kgo.Opt{
		kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic),
		kgo.SessionTimeout(10 * time.Second), kgo.HeartbeatInterval(time.Second), kgo.FetchMaxWait(time.Second),
	}
}

func holdLease(ctx context.Context, connect connector, tell func(string)) error {
	holder, err := connect("demo-producer")
	if err != nil {
		return err
	}
	// Only closing the client ends an idempotent write that the proxy keeps deferring.
	closeHolder := sync.OnceFunc(holder.Close)
	defer closeHolder()
	context.AfterFunc(ctx, closeHolder)
	challenged := false
	for ctx.Err() == nil {
		pause := retryInterval
		entry := kgo.StringRecord("entry at " + time.Now().Format(time.TimeOnly))
		if holder.ProduceSync(ctx, entry).FirstErr() == nil {
			pause = writeInterval
			if !challenged {
				challenged = true
				challenge(ctx, "producer on "+demoTopic, tell, kerr.PolicyViolation, func(ctx context.Context) error {
					second, err := connect("demo-rival", kgo.DisableIdempotentWrite())
					if err != nil {
						return err
					}
					defer second.Close()
					return second.ProduceSync(ctx, kgo.StringRecord("a rival's entry")).FirstErr()
				})
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
	return nil
}

func holdGroup(ctx context.Context, connect connector, tell func(string)) error {
	inGroup := memberOf(demoGroup, demoTopic)
	member, err := connect("demo-consumer", inGroup...)
	if err != nil {
		return err
	}
	defer member.Close()
	challenged := false
	for ctx.Err() == nil {
		if member.PollFetches(ctx).NumRecords() == 0 || challenged {
			continue
		}
		challenged = true
		challenge(ctx, "member of "+demoGroup, tell, kerr.GroupMaxSizeReached, func(ctx context.Context) error {
			second, err := connect("demo-rival", inGroup...)
			if err != nil {
				return err
			}
			defer second.Close()
			return second.PollFetches(ctx).Err()
		})
	}
	return nil
}

func challenge(ctx context.Context, kind string, tell func(string), refusal *kerr.Error, try func(context.Context) error) {
	limited, cancel := context.WithTimeout(ctx, rivalTimeout)
	defer cancel()
	switch err := try(limited); {
	case ctx.Err() != nil:
	case errors.Is(err, refusal):
		tell(fmt.Sprintf("A second %s just tried, and was refused with %s.", kind, refusal.Message))
	case err == nil:
		tell(fmt.Sprintf("A second %s just tried, and got in.", kind))
	default:
		tell(fmt.Sprintf("A second %s just tried, and failed: %v", kind, err))
	}
}
