package proxy

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kmsgtest"
	"penstock/wire"
)

// produceTo has acks=0, and one partition of each topic. From v13 on, a name is padded into an id.
func produceTo(version int16, recordBytes int, topics ...string) *kmsg.ProduceRequest {
	request := &kmsg.ProduceRequest{Version: version}
	for i, name := range topics {
		topic := kmsg.ProduceRequestTopic{Topic: name, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: int32(i), Records: make([]byte, recordBytes)}}}
		copy(topic.TopicID[:], name)
		request.Topics = append(request.Topics, topic)
	}
	return request
}

func write(topics ...string) []byte { return requestFrame(1, produceTo(9, 100, topics...)) }

func editInPlace(r *Request, from, to string) {
	copy(r.Body(), bytes.Replace(r.Body(), []byte(from), []byte(to), 1))
}

func listed(r *Request) (partitions []string) {
	for _, p := range r.Produce().Partitions {
		partitions = append(partitions, fmt.Sprint(p.Topic, "/", p.Partition, "/", p.Records[0]))
	}
	return partitions
}

func TestTheScanListsWhatKmsgEncoded(t *testing.T) {
	var got, want []string
	r := newRig(t, on(kmsg.Produce, Whole, func(_ *Conn, r *Request) Verdict {
		for _, p := range r.Produce().Partitions {
			got = append(got, fmt.Sprint(p))
		}
		return r.ForwardIfScanned()
	}))
	random := kmsgtest.Random(1)
	for range 500 {
		request := &kmsg.ProduceRequest{Version: int16(random.IntN(wire.FirstTopicIDVersion + 1))}
		kmsgtest.Fill(random, request)
		request.Acks, got, want = 0, nil, nil
		for _, topic := range request.Topics {
			named := ProducePartition{Topic: topic.Topic}
			if request.Version >= wire.FirstTopicIDVersion {
				named = ProducePartition{TopicID: topic.TopicID}
			}
			for i := range topic.Partitions {
				p := &topic.Partitions[i]
				p.Records = append(make([]byte, 61), p.Records...) // room for a batch header
				named.Partition, named.Records = p.Partition, p.Records
				want = append(want, fmt.Sprint(named))
			}
		}
		frame := requestFrame(1, request)
		r.clientSends(frame)
		if r.expectBrokerGot(frame); !slices.Equal(got, want) {
			t.Fatalf("v%d: got %v, want %v", request.Version, got, want)
		}
	}
}

func TestTheScanFollowsEveryKindOfChange(t *testing.T) {
	var seen [][]string
	then := func(change func(*Request)) *script {
		return on(kmsg.Produce, Whole, func(_ *Conn, r *Request) Verdict {
			seen = append(seen, listed(r))
			change(r)
			return r.ForwardIfScanned()
		})
	}
	newRig(t,
		then(func(r *Request) { r.Produce().Partitions[1].Records[0] = 5 }),
		then(func(r *Request) { editInPlace(r, "one", "uno") }),
		then(func(r *Request) { r.Replace(produceTo(9, 100, "new")); seen = append(seen, listed(r)) }),
		then(func(*Request) {}),
	).clientSends(write("one", "two"))
	if got, want := fmt.Sprint(seen), "[[one/0/0 two/1/0] [one/0/0 two/1/5] [uno/0/0 two/1/5] [new/0/0] [new/0/0]]"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAProduceStreamsOnceItsLastPartitionHasBegun(t *testing.T) {
	r := newRig(t, on(kmsg.Produce, Early, func(_ *Conn, r *Request) Verdict { return r.ForwardIfScanned() }))
	one, two := requestFrame(1, produceTo(9, 5000, "a")), requestFrame(1, produceTo(9, 5000, "a", "b"))
	r.clientSends(one[:2000])
	r.expectBrokerGot(one[:2000])
	r.clientSends(one[2000:], two[:2000])
	r.expectBrokerGot(one[2000:])
	r.clientSends(two[2000:])
	r.expectBrokerGot(two)

	r.clientSends(bareFrame(string(two[4:2000])))
	r.expectBrokerGot()
	r.expectEnded(reasonInterceptor, "malformed Produce request")
}

func TestALoopKeepsNeitherTheFrameNorRoomForVeryManyPartitions(t *testing.T) {
	const partitions = 20 * keptPartitions
	request, saw := produceTo(9, 1, "a"), 0
	request.Topics[0].Partitions = slices.Repeat([]kmsg.ProduceRequestTopicPartition{{Records: make([]byte, 61)}}, partitions)
	r := newRig(t, on(kmsg.Produce, Whole, func(_ *Conn, r *Request) Verdict {
		saw = len(r.Produce().Partitions)
		return r.ForwardIfScanned()
	}))
	r.clientSends(requestFrame(1, request))
	scan := &r.shared.produce
	if saw != partitions || slices.ContainsFunc(scan.Partitions[:cap(scan.Partitions)], func(p ProducePartition) bool { return p.Records != nil }) {
		t.Errorf("%d of %d partitions were listed, or their records are still referred to", saw, partitions)
	}
	if scan.shrink(); cap(scan.Partitions) > keptPartitions {
		t.Errorf("room for %d partitions is kept", cap(scan.Partitions))
	}
}

type topicList struct {
	names []string
	asked int
}

func (l *topicList) HasTopic(name string) bool {
	l.asked++
	return slices.Contains(l.names, name)
}

// picky is a Selective interceptor, and its own handler.
type picky struct {
	topics  *topicList
	busy    bool
	verdict Verdict
	offers  int
}

func pick(topics ...string) *picky { return &picky{topics: &topicList{names: topics}} }

func (*picky) Wants(kmsg.Key) Interest { return Early }
func (p *picky) Open(*Conn) Handler    { return p }
func (p *picky) Idle() bool            { return !p.busy }
func (*picky) Close()                  {}

func (p *picky) ProduceTopics(transactionalID []byte) TopicSet {
	if string(transactionalID) == "watched" {
		return nil
	}
	return p.topics
}

func (p *picky) Request(*Request) Verdict {
	p.offers++
	return p.verdict
}

func (p *picky) expectOffered(r *rig, what string, frame []byte, want int) {
	r.t.Helper()
	p.offers = 0
	if r.clientSends(frame); p.offers != want {
		r.t.Errorf("%s: %d offers, want %d", what, p.offers, want)
	}
	r.expectBrokerGot(frame)
}

func TestASelectiveInterceptorIsOfferedOnlyWhatMayConcernIt(t *testing.T) {
	// The second chain has more stages than a knownTopic has bits.
	for _, before := range []int{1, 70} {
		p := pick("mine")
		r := newRig(t, append(slices.Repeat([]Interceptor{pick("other")}, before), p)...)
		p.expectOffered(r, "another topic", write("other"), 0)
		p.expectOffered(r, "its topic", write("mine"), 1)
		p.expectOffered(r, "its topic among others", write("other", "mine", "third"), 1)
		p.expectOffered(r, "other topics, once it is open", write("other", "third"), 0)
		p.expectOffered(r, "another API", heartbeat(1, "g"), 1)
		p.expectOffered(r, "an invalid name", write(strings.Repeat("x", 250)), 1)
		p.expectOffered(r, "topics that have not arrived", requestFrame(1, produceTo(9, 5000, "other", "mine"))[:2000], 1)

		r = newRig(t, p)
		transaction := produceTo(9, 100, "other")
		transaction.TransactionID = new("watched")
		p.expectOffered(r, "a transaction that it watches", requestFrame(1, transaction), 1)
		p.busy = true
		p.expectOffered(r, "another topic, while it is busy", write("other"), 1)
	}
}

func TestAnAnswerIsRememberedUntilTheSetIsReplaced(t *testing.T) {
	p := pick("mine")
	r := newRig(t, pick("unrelated"), p)
	for range 10 {
		p.expectOffered(r, "before", write("next"), 0)
		p.expectOffered(r, "before", write("mine"), 1)
	}
	if p.topics.asked != 2 {
		t.Errorf("the set was asked %d times about two topics", p.topics.asked)
	}
	p.topics = &topicList{names: []string{"next"}}
	p.expectOffered(r, "a topic that was added", write("next"), 1)
	p.expectOffered(r, "a topic that was removed", write("mine"), 0)
}

func TestATopicIDIsJudgedByItsCurrentName(t *testing.T) {
	p, name := pick("mine"), ""
	r, frame := newRig(t, p), requestFrame(1, produceTo(13, 100, "id"))
	p.expectOffered(r, "with nobody to name it", frame, 1)
	r.shared.topics.nameOf = func([16]byte) (string, bool) { return name, name != "" }
	p.expectOffered(r, "unknown", frame, 1)
	name = "other"
	p.expectOffered(r, "as another topic", frame, 0)
	name = "mine"
	p.expectOffered(r, "as its topic", frame, 1)
}

func TestARequestThatIsReaddressedReachesTheInterceptorOfItsNewTopic(t *testing.T) {
	for how, change := range map[string]func(*Request){
		"replaced": func(r *Request) { r.Replace(produceTo(9, 100, "mine")) },
		"in place": func(r *Request) { editInPlace(r, "else", "mine") },
	} {
		p := pick("mine")
		r := newRig(t, pick("unrelated"), on(kmsg.Produce, Whole, func(_ *Conn, r *Request) Verdict { change(r); return Forward }), p)
		if r.clientSends(write("else")); p.offers != 1 {
			t.Errorf("%s: %d offers", how, p.offers)
		}
	}
}

func TestAParkedProduceReturnsToItsHandlerThoughItsTopicHasLeftTheSet(t *testing.T) {
	p := pick("mine")
	p.verdict = Park
	r := newRig(t, p)
	r.clientSends(write("mine"))
	p.topics, p.verdict = &topicList{}, Forward
	if r.Resume(nil); p.offers != 2 {
		t.Errorf("%d offers", p.offers)
	}
	r.expectBrokerGot(write("mine"))
}

// stateful has a handler that cannot say whether it is idle.
type stateful struct{ *picky }

func (s stateful) Open(*Conn) Handler { return struct{ Handler }{s.picky} }

func TestAHandlerWithoutIdleSeesEveryProduceOnceItIsOpen(t *testing.T) {
	p := pick("mine")
	r := newRig(t, stateful{p})
	p.expectOffered(r, "before", write("other"), 0)
	p.expectOffered(r, "its topic", write("mine"), 1)
	p.expectOffered(r, "after", write("other"), 1)
}

func TestTheTopicsThatALoopRemembersAreBounded(t *testing.T) {
	p, topics := pick("mine"), make([]string, 2*maxKnownTopics+5)
	for i := range topics {
		topics[i] = strconv.Itoa(i)
	}
	r := newRig(t, p)
	p.expectOffered(r, "before", write("mine"), 1)
	p.expectOffered(r, "many others", requestFrame(1, produceTo(9, 61, topics...)), 0)
	p.expectOffered(r, "after", write("mine"), 1)
	if kept := len(r.shared.topics.known); kept > maxKnownTopics {
		t.Errorf("%d topics are remembered", kept)
	}
}

func TestScanningAndSelectingAllocateNothing(t *testing.T) {
	const long = "a-topic-whose-name-is-too-long-for-a-buffer-on-the-stack"
	for _, version := range []int16{7, 13} {
		spared, offered := pick("other"), pick(long)
		r, frame := newRig(t, spared, offered), requestFrame(1, produceTo(version, 100, long, "second"))
		r.shared.topics.nameOf = func([16]byte) (string, bool) { return long, true }
		allocations := testing.AllocsPerRun(100, func() {
			r.requests.receive(frame)
			r.toBroker = drainOutbox(r.toBroker[:0], &r.requests.out)
		})
		if allocations != 0 || spared.offers != 0 || offered.offers != 101 {
			t.Errorf("v%d: %v allocations, and %d and %d offers", version, allocations, spared.offers, offered.offers)
		}
	}
}

func TestRequestsThatArriveTogetherAreEachOfferedWhereTheyBelong(t *testing.T) {
	transaction := produceTo(9, 100, "other")
	transaction.TransactionID = new("watched")
	for name, last := range map[string][]byte{
		"its topic": write("mine"), "its topic among others": write("other", "mine"), "a transaction that it watches": requestFrame(1, transaction),
		"another API": heartbeat(1, "g"), "topics that have not arrived": requestFrame(1, produceTo(9, 5000, "other", "mine"))[:2000],
	} {
		p := pick("mine")
		p.expectOffered(newRig(t, pick("unrelated"), p), name, slices.Concat(write("other"), write("other"), last), 1)
	}

	// The first handler acts on the second request only.
	for how, act := range map[string]func(*Conn, *Request, *picky){
		"readdressed":          func(_ *Conn, r *Request, _ *picky) { r.Replace(produceTo(9, 100, "mine")) },
		"opened and made busy": func(c *Conn, _ *Request, p *picky) { c.Handler(p); p.busy = true },
	} {
		p, seen := pick("mine"), 0
		r := newRig(t, on(kmsg.Produce, Whole, func(c *Conn, r *Request) Verdict {
			if seen++; seen == 2 {
				act(c, r, p)
			}
			return Forward
		}), p)
		if r.clientSends(slices.Concat(write("other"), write("other"))); p.offers != 1 {
			t.Errorf("%s: %d offers", how, p.offers)
		}
	}
}
