package proxy

import (
	"bytes"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/proxy/internal/socket"
)

// noise is different in every place, so bytes that are lost, repeated or another link's cannot pass for the right ones.
func noise(random *rand.ChaCha8) []byte {
	sizes := []int{10, leastSplicedBytes - 100, leastSplicedBytes + afterSpliceReadBytes, socket.ReadBytes, 3 << 20}
	b := make([]byte, sizes[random.Uint64()%uint64(len(sizes))]+int(random.Uint64()%200))
	_, _ = random.Read(b)
	return b
}

func TestLargeFramesOfLinksThatShareALoopArriveWholeAndNameNoBroker(t *testing.T) {
	const links, frames = 3, 12
	s := newStage(t, false, Config{Loops: 1})
	var checks []func()
	for seed := range byte(links) {
		random := rand.NewChaCha8([32]byte{seed})
		client, broker := s.pair()
		var writes, fetches, replies []byte
		var want []*kmsg.FetchResponse
		for id := range int32(frames) {
			writes = append(writes, requestFrame(id, &kmsg.ProduceRequest{Version: 9, Topics: []kmsg.ProduceRequestTopic{
				{Topic: "t", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: noise(random)}}},
			}})...)
			reply := fetchResponse(1)
			reply.Topics[0].Partitions = slices.Repeat(reply.Topics[0].Partitions, 3)
			for i := range reply.Topics[0].Partitions {
				reply.Topics[0].Partitions[i].RecordBatches = noise(random)
			}
			reply.Brokers = []kmsg.FetchResponseBroker{{NodeID: 1, Host: realHost, Port: 9092}}
			fetches, replies, want = append(fetches, fetch(id)...), append(replies, replyFrame(id, reply)...), append(want, reply)
		}
		client.send(fetches)
		broker.expect(fetches)
		written := inBackground(t, func() error { _, err := client.Write(writes); return err })
		replied := inBackground(t, func() error { _, err := broker.Write(replies); return err })
		checks = append(checks, func() {
			for i, reply := range want {
				frame, err := client.readFrame()
				must(t, err)
				if bytes.Contains(frame, []byte(realHost)) {
					t.Fatalf("reply %d of link %d names a broker", i, seed)
				}
				got := decodeReply(t, frame, reply.RequestKind()).(*kmsg.FetchResponse)
				if !slices.EqualFunc(got.Topics[0].Partitions, reply.Topics[0].Partitions, func(a, b kmsg.FetchResponseTopicPartition) bool {
					return bytes.Equal(a.RecordBatches, b.RecordBatches)
				}) {
					t.Fatalf("reply %d of link %d has other records", i, seed)
				}
			}
			broker.expect(writes)
			written()
			replied()
		})
	}
	s.awaitPause(pausedByClient)
	s.awaitPause(pausedByBroker)
	for _, check := range checks {
		check()
	}
}

func TestAClientThatLeavesInTheMiddleOfALargeReplyLeavesNothingForTheNext(t *testing.T) {
	s := newStage(t, false, Config{Loops: 1})
	for size := range 4 {
		client, broker := s.pair()
		reply := fetchResponse(1)
		reply.Topics[0].Partitions[0].RecordBatches = bytes.Repeat([]byte{byte(size)}, 8<<20)
		frame := replyFrame(1, reply)
		client.send(fetch(1))
		broker.expect(fetch(1))
		sent := inBackground(t, func() error { _ = broker.sendThenClose(frame); return nil }) // the proxy may reset it
		got := make([]byte, 2<<20)
		_, err := io.ReadFull(client, got)
		must(t, err)
		expectBytes(t, "the client", got, [][]byte{frame[:len(got)]})
		must(t, client.Close())
		sent()
		s.expectOpen(t, 0)
	}
}
