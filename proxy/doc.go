// Package proxy relays Kafka connections on event loops, and lets interceptors
// forward, change, answer or refuse what passes. It knows no feature.
//
// A request travels through these files:
//
//	loop.go       wakes for a socket
//	link.go       reads it, and afterwards writes what has become ready
//	stream.go     cuts the bytes into frames
//	requests.go   offers each frame to the interceptors and queues its exchange
//	produce.go    scans a Produce, once for all of them
//	selective.go  passes over those that its topics do not concern
//	replies.go    matches the broker's frame to that exchange
//
// Where the proxy logs in for a client, identity.go has the contract, sasl_server.go
// the client's side, and login.go and renewal.go the broker's.
//
// Beneath it, internal/socket makes the system calls and does TLS, internal/buffer
// holds what a socket has yet to take, and internal/brokers finds the brokers and
// keeps a port open for each.
//
// A client's connection and its one upstream connection live on the same loop.
// Only that loop touches their Conn, so interceptors need no locks for it; other
// goroutines reach it through Conn.Resume. A Server is safe for any goroutine.
package proxy
