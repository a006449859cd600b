package sandbox

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"penstock/internal/wake"
)

const (
	// trafficLimit bounds what the embedded cluster, which is in memory, comes to hold.
	trafficLimit = time.Hour
	// swellPeriod is how often the producers' pace rises and falls, which gives the plots a shape.
	swellPeriod = 40 * time.Second
	orderIDs    = 2000
	// Of the sensors' partitions, some get one producer, some two and some none.
	sensorPartitions, heldSensors, contestedSensors = 12, 9, 2
	filePartitions, uploaders                       = 4, 2
)

// Feed runs producers and consumers on every feature of the sample, through the
// proxy, until ctx ends or trafficLimit has passed.
func Feed(ctx context.Context, proxy string) error {
	ctx, cancel := context.WithTimeout(ctx, trafficLimit)
	defer cancel()
	clients, ctx := errgroup.WithContext(ctx)
	connect := connectorTo(proxy)
	for _, p := range producers() {
		clients.Go(func() error { return p.run(ctx, connect) })
	}
	for i := 1; i <= 2; i++ {
		clients.Go(func() error { return audit(ctx, connect, fmt.Sprint("auditor-", i)) })
		clients.Go(func() error { return mail(ctx, connect, fmt.Sprint("mailer-", i)) })
	}
	return clients.Wait()
}

// producer writes about one record in each interval.
type producer struct {
	name, topic string
	interval    time.Duration
	record      func(serial int) *kgo.Record
	options     []kgo.Opt
}

func producers() []producer {
	all := []producer{
		{name: "shop", topic: "orders", interval: 50 * time.Millisecond, record: order},
		{name: "pricing", topic: "prices", interval: 500 * time.Millisecond, record: price},
		{name: "checkout", topic: "payments", interval: 100 * time.Millisecond, record: payment},
		{name: "scheduler", topic: "jobs", interval: 250 * time.Millisecond, record: job},
	}
	for i := range heldSensors + contestedSensors {
		all = append(all, producer{
			name: fmt.Sprint("sensor-", i), topic: "sensors", interval: 2 * time.Second,
			options: []kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner())},
			record: func(int) *kgo.Record {
				return &kgo.Record{Partition: int32(i % heldSensors), Value: fmt.Appendf(nil, `{"celsius":%.1f}`, 15+10*rand.Float64())}
			},
		})
	}
	for i := range uploaders {
		all = append(all, producer{name: fmt.Sprint("uploader-", i), topic: "files.claim", interval: 2 * time.Second, record: func(serial int) *kgo.Record {
			return kgo.StringRecord(fmt.Sprint("chunk ", serial))
		}})
	}
	return all
}

func (p producer) run(ctx context.Context, connect connector) error {
	client, err := connect(p.name, append(p.options, kgo.DefaultProduceTopic(p.topic))...)
	if err != nil {
		return err
	}
	// Only closing the client ends an idempotent write that waits for a lease.
	context.AfterFunc(ctx, client.Close)
	began := time.Now()
	for serial := 1; ; serial++ {
		// A producer whose lease is revoked is refused, and keeps trying as a real one might.
		client.ProduceSync(ctx, p.record(serial))
		swell := 1 + 0.6*math.Sin(2*math.Pi*time.Since(began).Seconds()/swellPeriod.Seconds())
		if !wake.Pause(ctx, time.Duration(float64(p.interval)/swell)) {
			return nil
		}
	}
}

func oneOf(choices ...string) string { return choices[rand.N(len(choices))] }

func fruit() string {
	return oneOf("apple", "fig", "pear", "plum", "quince", "cherry", "lime", "mango")
}

func order(serial int) *kgo.Record {
	// Half of the writes change one of the first orders, so that the top of a grid moves.
	id := 1 + serial/2%orderIDs
	if serial%2 == 0 {
		id = 1 + rand.N(min(id, 200))
	}
	return &kgo.Record{Value: fmt.Appendf(nil, `{"id":%d,"item":%q,"status":%q,"qty":%d,"region":%q}`,
		id, fruit(), oneOf("open", "open", "paid", "shipped"), 1+rand.N(40), oneOf("north", "south", "east", "west"))}
}

func price(int) *kgo.Record {
	return kgo.KeyStringRecord(fruit(), fmt.Sprintf(`{"price":%.2f}`, 0.5+3*rand.Float64()))
}

// payment is now and then in a currency that the route has no rule for.
func payment(serial int) *kgo.Record {
	currency := oneOf("EUR", "EUR", "USD")
	if serial%50 == 1 {
		currency = "CHF"
	}
	return kgo.KeyStringRecord(fmt.Sprint(serial),
		fmt.Sprintf(`{"id":%d,"amount":%.2f,"currency":%q,"card":"0000 0000"}`, serial, 1+60*rand.ExpFloat64(), currency))
}
