// Package simulation holds only tests. They run the lease's decisions over the control log's replay logic, under
// seeded delays, pauses and crashes, and check the history for linearizability against a model of one lease that
// shares no code with either. Each run stays on one goroutine.
//
// The proxies here stand in for the real admission and reconciler, which need sockets and a clock.
package simulation
