package aws

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// failureKind says whose fault a failure is, and so what to do about it.
type failureKind int

const (
	// down is the sink's fault, and another try at once would not help. It is the
	// kind of whatever is not understood, since a record's fault may be ignored.
	down failureKind = iota
	// transient is throttling, a server's fault or a broken connection.
	transient
	// missing says that there is no such queue, topic, stream or bus.
	missing
	// forbidden says that a policy does not allow an event's source or detail type.
	forbidden
	// refused is the fault of an entry.
	refused
)

// failure is why a call, or one entry of it, failed.
type failure struct {
	kind       failureKind
	code, text string
}

func (f *failure) Error() string { return f.text }

// newFailure judges by the code, in any of its spellings, and else gives otherwise.
func newFailure(code, message string, otherwise failureKind) *failure {
	f := &failure{kind: otherwise, text: fmt.Sprintf("%.100s: %.400s", code, message)}
	f.code = strings.TrimSuffix(strings.TrimPrefix(code, "AWS.SimpleQueueService."), "Exception")
	switch f.code {
	case "ProvisionedThroughputExceeded", "LimitExceeded", "RequestLimitExceeded", "TooManyRequests", "RequestTimeout",
		"InternalError", "InternalFailure", "Internal", "ServiceUnavailable":
		f.kind = transient
	case "NonExistentQueue", "QueueDoesNotExist", "NotFound", "ResourceNotFound":
		f.kind = missing
	case "AccessDenied", "AuthorizationError", "InvalidSecurity":
		f.kind = down
	case "InvalidParameter", "InvalidParameterValue", "ParameterValueInvalid", "MissingParameter", "InvalidArgument",
		"Validation", "ValidationError", "InvalidMessageContents", "InvalidAttributeName", "InvalidAttributeValue",
		"BatchRequestTooLong", "MalformedDetail", "OptedOut":
		f.kind = refused
	case "NotAuthorizedForSource", "NotAuthorizedForDetailType":
		f.kind = forbidden
	}
	switch {
	case strings.Contains(f.code, "Throttl"):
		f.kind = transient
	case strings.HasPrefix(strings.ToUpper(f.code), "KMS"):
		f.kind = down
	// The last two come as bad parameters, though no record could do better.
	case f.kind == refused && strings.Contains(message, "ContentBasedDeduplication"):
		f.kind = down
	case f.kind == refused && strings.HasPrefix(message, "Invalid parameter: TopicArn"):
		f.kind = missing
	}
	return f
}

// classify judges the error of a call or of an entry.
func classify(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	otherwise := transient
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		otherwise = down // it has had its time
	} else if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		switch status := reply.HTTPStatusCode(); {
		case status == http.StatusRequestEntityTooLarge:
			otherwise = refused
		case status >= http.StatusMultipleChoices && status < http.StatusInternalServerError && status != http.StatusTooManyRequests:
			otherwise = down
		}
	}
	if answer, ok := errors.AsType[smithy.APIError](err); ok && answer.ErrorCode() != "UnknownError" {
		return newFailure(answer.ErrorCode(), answer.ErrorMessage(), otherwise)
	}
	return &failure{kind: otherwise, text: fmt.Sprintf("%.500s", err)}
}

func isDenial(err error) bool { return err != nil && classify(err).code == "AccessDenied" }

// explainDenial adds what follows from a look-up that the proxy has no right to make. It leaves other errors as they are.
func explainDenial(err error, consequence string) error {
	if !isDenial(err) {
		return err
	}
	return &failure{kind: down, text: consequence + " (" + classify(err).text + ")"}
}

func entryFailure(code, message *string, senderFault bool) error {
	otherwise := transient
	if senderFault {
		otherwise = refused
	}
	return newFailure(sdk.ToString(code), sdk.ToString(message), otherwise)
}

// results has an error, or nil, for each entry of a call.
type results []error

// unanswered is where results start, so that an entry counts as sent only if the reply says so.
func unanswered(entries int) results {
	r := make(results, entries)
	noResult := &failure{kind: transient, text: "the reply says nothing of this message"}
	for i := range r {
		r[i] = noResult
	}
	return r
}

// set takes an entry's id, which is its index.
func (r results) set(id *string, err error) {
	if i, bad := strconv.Atoi(sdk.ToString(id)); bad == nil && i >= 0 && i < len(r) {
		r[i] = err
	}
}

// resultsInOrder reads a reply that lists its entries in the order of the call's.
func resultsInOrder[T any](entries int, reply []T, read func(T) (id, code, message *string)) results {
	r := unanswered(entries)
	if len(reply) != entries {
		return r
	}
	for i, entry := range reply {
		if id, code, message := read(entry); sdk.ToString(code) != "" {
			r[i] = entryFailure(code, message, false)
		} else if id != nil {
			r[i] = nil
		}
	}
	return r
}
