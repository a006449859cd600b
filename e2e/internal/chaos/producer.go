package chaos

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/e2e/internal/audit"
)

const (
	// pace is the time between two records, and window bounds those that have no outcome yet.
	pace   = 100 * time.Millisecond
	window = 8
)

// Kind is a client and its settings.
type Kind string

// The kinds of producer.
const (
	Idempotent       Kind = "idempotent"
	Plain            Kind = "plain"
	Transactional    Kind = "transactional"
	SaramaIdempotent Kind = "sarama-idempotent"
	SaramaPlain      Kind = "sarama-plain"
)

// Route turns an address that the proxies advertise into one proxy's own.
type Route func(advertised string) string

// Config describes a producer.
type Config struct {
	// Name is also the client id, and the transactional id if there is one.
	Name      string
	Kind      Kind
	Bootstrap string
	Route     Route
	Topic     string
	Partition int32
}

// Producer writes numbered records to one partition. It competes until it has had the lease and is then refused.
type Producer struct {
	config Config
	ctx    context.Context // the clients' dialers outlive any one call
	cancel context.CancelFunc
	done   chan struct{}

	mu       sync.Mutex
	route    Route
	conns    []net.Conn
	fates    []audit.Outcome
	progress Progress
}

// Progress is what a producer has seen so far.
type Progress struct {
	Acknowledged int
	// Failed counts the errors that reached the application after the first acknowledgement.
	Failed    int
	LastError error
	// LastCode is that of the latest Produce reply.
	LastCode int16
	Stopped  bool
}

// Start starts a producer, which ends with ctx at the latest.
func Start(ctx context.Context, config Config) *Producer {
	p := &Producer{config: config, route: config.Route, done: make(chan struct{})}
	p.ctx, p.cancel = context.WithCancel(ctx)
	context.AfterFunc(p.ctx, func() { p.Reroute(config.Route) })
	go func() {
		defer close(p.done)
		if config.Kind == SaramaIdempotent || config.Kind == SaramaPlain {
			p.runSarama()
		} else {
			p.runFranz()
		}
	}()
	return p
}

// Name is the producer's name.
func (p *Producer) Name() string { return p.config.Name }

// Kind is the producer's kind.
func (p *Producer) Kind() Kind { return p.config.Kind }

// Stop ends the producer as a crash would, with whatever it has in flight.
func (p *Producer) Stop() { p.cancel() }

// Reroute breaks the producer's connections and sends its next ones another way, as a load balancer would.
func (p *Producer) Reroute(route Route) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		_ = conn.Close()
	}
	p.route, p.conns = route, nil
}

// Progress returns the counts so far.
func (p *Producer) Progress() Progress {
	p.mu.Lock()
	defer p.mu.Unlock()
	progress := p.progress
	progress.Stopped = p.ctx.Err() != nil
	return progress
}

// History stops the producer and returns what it saw.
func (p *Producer) History() audit.Producer {
	p.Stop()
	<-p.done
	p.mu.Lock()
	defer p.mu.Unlock()
	plain := p.config.Kind == Plain || p.config.Kind == SaramaPlain
	return audit.Producer{Name: p.config.Name, Idempotent: !plain, Records: slices.Clone(p.fates)}
}

// ParseEntry reads a record's value. One that no producer wrote has a serial number of -1.
func ParseEntry(offset int64, value string) audit.Entry {
	name, number, _ := strings.Cut(value, " ")
	serial, err := strconv.Atoi(number)
	if err != nil {
		serial = -1
	}
	return audit.Entry{Offset: offset, Producer: name, Serial: serial}
}

// Dial has the signature that sarama asks of a dialer.
func (p *Producer) Dial(network, advertised string) (net.Conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	conn, err := new(net.Dialer).DialContext(p.ctx, network, p.route(advertised))
	if err != nil {
		return nil, err
	}
	p.conns = append(p.conns, conn)
	return newTap(conn, p), nil
}

// wait keeps the pace, and reports whether the producer is to go on.
func (p *Producer) wait() bool {
	select {
	case <-p.ctx.Done():
	case <-time.After(pace):
	}
	return p.ctx.Err() == nil
}

func (p *Producer) nextRecord() (serial int, value []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	serial, p.fates = len(p.fates), append(p.fates, audit.Outcome{})
	return serial, fmt.Appendf(nil, "%s %d", p.config.Name, serial)
}

func (p *Producer) note(change func(*audit.Outcome), serials ...int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, serial := range serials {
		change(&p.fates[serial])
	}
}

func (p *Producer) noteCode(code int16) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.progress.LastCode = code
}

// settle takes the client's last word on a record.
func (p *Producer) settle(serial int, err error) {
	if err != nil {
		p.fail(err)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fates[serial].Acknowledged = true
	p.progress.Acknowledged++
}

func (p *Producer) fail(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return
	}
	p.progress.LastError = err
	if p.progress.Acknowledged > 0 {
		p.progress.Failed++
		if errors.Is(err, kerr.PolicyViolation) || errors.Is(err, sarama.ErrPolicyViolation) {
			p.cancel()
		}
	}
}
