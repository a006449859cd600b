// Package lease gives each partition of a leased topic to one producer at a time. It has
// the feature's config, HTTP routes and commands, and puts its machinery together:
//
//   - leasing says who holds each lease, by the pure decisions of package stored;
//   - fencing stamps the holder's batches, so that the broker refuses an earlier holder's;
//   - admission is the interceptor that puts each Produce request through both;
//   - claim hands out a free partition through a claim topic, around the admission;
//   - pool makes one writer of a client's pooled connections.
//
// Any goroutine may use it.
package lease
