package api

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"go.uber.org/zap"

	"penstock/internal/gate/filters"
	"penstock/internal/gate/filters/filtertest"
	"penstock/internal/setting"
	"penstock/internal/testkit"
)

func TestAFilterBindsKafkaCredentialsAndNoTokenOfTheirName(t *testing.T) {
	book := filters.New(nil, zap.NewNop(), nil)
	filtertest.Configure(t, book, `filters: [{topic: orders, principals: ["User:ann"], filter: /id = 1}]`)
	user, token := &Call{Caller: KafkaCaller("User:ann", struct{ Login }{})}, &Call{Caller: &Caller{Name: "User:ann"}}
	if err := user.Unrestricted(book, "ord*"); err == nil || AsProblem(err).Status != http.StatusForbidden {
		t.Errorf("the user got %v", err)
	}
	if err := token.Unrestricted(book, "ord*"); err != nil {
		t.Errorf("the token got %v", err)
	}
}

func TestACallEndsWhenItsTopicIsRefusedOrAwaitsARollout(t *testing.T) {
	for status, change := range map[int]func(*filters.Book){
		http.StatusForbidden:          func(book *filters.Book) { book.SetQueues([]string{"orders"}) },
		http.StatusServiceUnavailable: func(book *filters.Book) { book.SetLacking([]setting.Pattern{"orders"}) },
	} {
		book := filters.New(nil, zap.NewNop(), nil)
		filtertest.Configure(t, book, `filters: [{topic: orders, filter: /id = 1}]`)
		c := &Call{Caller: &Caller{Name: "ann"}, Request: httptest.NewRequestWithContext(testkit.Context(t), http.MethodGet, "/", nil)}
		if _, _, err := c.HoldFilters(book, "orders"); err != nil {
			t.Fatal(err)
		}
		change(book)
		<-c.Request.Context().Done()
		if got, ok := errors.AsType[*Problem](context.Cause(c.Request.Context())); !ok || got.Status != status {
			t.Errorf("it ended with %v, want %d", got, status)
		}
	}
}
