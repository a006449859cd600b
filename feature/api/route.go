// Package api is what a feature needs to serve HTTP routes: the Call that a handler
// is given, with its caller's rights, strict parameters and bodies, and problem
// documents. A Call belongs to its request's goroutine.
package api

// Access is what a route asks of its caller. Handlers check topics themselves.
type Access int

// The kinds of access. A route that names none is for admins.
const (
	Admin  Access = iota
	Reader        // any token
	Anyone        // no token
)

// A Route is one operation of the API.
type Route struct {
	// Method and Path are as http.ServeMux spells them.
	Method, Path string
	Access       Access
	// ACL opens the route to callers with Kafka credentials, whatever its Access. It is the operation
	// that they need on each topic that the handler passes to Sees, Allow or Listed, or with
	// WholeProxy on the cluster. A route that names none is for tokens alone.
	ACL Operation
	// Handle answers. Its error becomes a problem document or, once the answer has
	// begun, a broken connection, so that a short result is never taken for a whole one.
	Handle func(*Call) error
	// WholeProxy marks a route that shows or changes more than some topics, and
	// so is not for a token that is held to topics.
	WholeProxy bool
	// Stream frees the request's context from admin.timeout. It still ends when
	// the caller leaves, its token or rights change or the server stops.
	Stream bool
	// Watch marks a stream that has no end of its own, and so is the first to be
	// refused when connections run short. A Probe is never refused for that.
	Watch, Probe bool
	// Ticket lets a caller that cannot set a header bear a ticket in the query.
	Ticket bool
}
