package kafka

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

var errNoResult = errors.New("the broker's reply leaves it out")

// result is one part of a reply to a bulk request.
type result[T any] struct {
	value T
	err   error
}

// resultOf picks one caller's part.
func resultOf[K comparable, T any](found map[K]result[T], err error, key K) (T, error) {
	part, answered := found[key]
	if err == nil && !answered {
		err = errNoResult
	}
	return part.value, cmp.Or(err, part.err)
}

// brokerError joins an error code to the broker's own explanation.
func brokerError(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err != nil && OrEmpty(message) != "" {
		return fmt.Errorf("%w (%s)", err, *message)
	}
	return err
}

// OrEmpty reads a nullable string of the protocol.
func OrEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

// askedTopics has each topic under its name and under its id, since a reply has only one of them.
type askedTopics map[topicKey]topicKey

func (a askedTopics) learn(indexes map[topicKey]int) {
	for key := range indexes {
		a[topicKey{name: key.name}], a[topicKey{id: key.id}] = key, key
	}
}

func (a askedTopics) find(name string, id [16]byte) topicKey {
	if name != "" {
		return a[topicKey{name: name}]
	}
	return a[topicKey{id: id}]
}
