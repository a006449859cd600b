// Package e2e tests the built binary from outside, with stock clients.
//
// By default the tests run on an embedded broker, with franz-go and sarama. With the build tag kafka they run
// on Apache Kafka with all seven clients, joined by the tests that only a real broker can serve.
// docs/testing.md says how to run and write them.
package e2e
