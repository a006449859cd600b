// A proxy of one's own, built on the package proxy, whose interceptor lets no client delete a topic.
//
//	go run ./examples/embed 127.0.0.1:29092 127.0.0.1:9092
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/proxy"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	if len(args) < 2 {
		return errors.New("usage: embed LISTEN BROKER [BROKER...]")
	}
	interrupted, release := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer release()
	server, err := proxy.Start(proxy.Config{Listen: args[0], Upstream: args[1:], Interceptors: []proxy.Interceptor{keepTopics{}}})
	if err != nil {
		return err
	}
	fmt.Println("listening on", server.Addr())
	<-interrupted.Done()
	drain, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return server.Shutdown(drain)
}

// keepTopics is shared by every connection.
type keepTopics struct{}

// Wants lets every other request stream past, neither buffered nor decoded.
func (keepTopics) Wants(key kmsg.Key) proxy.Interest {
	if key == kmsg.DeleteTopics {
		return proxy.Whole
	}
	return proxy.Ignore
}

func (keepTopics) Open(conn *proxy.Conn) proxy.Handler { return refuser{conn} }

// refuser belongs to one connection. It runs on the event loop, so it needs no lock and must not block.
type refuser struct{ conn *proxy.Conn }

func (h refuser) Request(r *proxy.Request) proxy.Verdict {
	request, verdict := proxy.DecodeRequest[*kmsg.DeleteTopicsRequest](r)
	if request == nil {
		return verdict
	}
	topics := request.Topics
	for _, name := range request.TopicNames { // before version 6
		topics = append(topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	reason := h.conn.Principal() + " may not delete topics through this proxy"
	reply := kmsg.NewPtrDeleteTopicsResponse()
	for _, topic := range topics {
		reply.Topics = append(reply.Topics, kmsg.DeleteTopicsResponseTopic{
			Topic: topic.Topic, TopicID: topic.TopicID, ErrorCode: kerr.PolicyViolation.Code, ErrorMessage: &reason,
		})
	}
	return r.Answer(reply)
}

func (refuser) Close() {}
