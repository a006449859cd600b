// Package gate is what interceptors share: a client's rights, the refusal of
// its requests, and the guard of the topics that the proxy owns.
//
// An Access and a WriteFilter belong to the loop of their connection. All the
// handlers of a connection share one Access.
package gate
