package gate

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
	"penstock/proxy"
)

// FilterWrites makes an interceptor of a WriteGate. While wanted reports true, it
// judges every Produce, and later interceptors find each Topic of it filled in.
func FilterWrites(c *kafka.Client, wanted func() bool, judge func(topic string) Refusal) proxy.Interceptor {
	return &writeInterceptor{client: c, wanted: wanted, writes: WriteGate{Judge: judge}}
}

type writeInterceptor struct {
	client *kafka.Client
	wanted func() bool
	writes WriteGate
}

func (w *writeInterceptor) Wants(key kmsg.Key) proxy.Interest {
	if key == kmsg.Produce && (w.wanted() || w.writes.Holding()) {
		return proxy.Early
	}
	return proxy.Ignore
}

func (w *writeInterceptor) Open(conn *proxy.Conn) proxy.Handler {
	return namingFilter{w.writes.Open(AccessOf(w.client, conn))}
}

type namingFilter struct{ *WriteFilter }

func (f namingFilter) Request(r *proxy.Request) proxy.Verdict {
	if verdict := f.WriteFilter.Request(r); verdict != proxy.Forward {
		return verdict
	}
	return f.access.NameTopics(r) // another loop may have resolved an id since the scan
}
