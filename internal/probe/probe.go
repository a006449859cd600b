// Package probe tells a frozen or unreachable broker from one that answers or
// refuses. It holds no state, and waits for the network.
package probe

import (
	"context"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// SilentAfter is how long a broker may take to answer or to refuse.
const SilentAfter = 3 * time.Second

// IsSilent connects, and waits up to timeout for the first byte of a reply to ApiVersions, which needs no SASL.
// It is false for a broker that refuses connections, since clients avoid that one unaided, and once ctx has ended.
func IsSilent(ctx context.Context, timeout time.Duration, dial func(context.Context) (net.Conn, error)) bool {
	began := time.Now()
	attempt, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := dial(attempt)
	if err == nil {
		context.AfterFunc(attempt, func() { _ = conn.Close() })
		request := kmsg.NewRequestFormatter(kmsg.FormatterClientID("penstock")).AppendRequest(nil, kmsg.NewPtrApiVersionsRequest(), 0)
		if _, err = conn.Write(request); err == nil {
			_, err = conn.Read(make([]byte, 1))
		}
	}
	// A dial can meet its deadline a moment early.
	return err != nil && ctx.Err() == nil && time.Since(began) > SilentAfter*9/10
}
