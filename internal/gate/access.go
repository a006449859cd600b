package gate

import (
	"cmp"
	"crypto/sha256"
	"maps"
	"math"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/proxy"
	"penstock/wire"
)

// Answer is Granted, Pending, or the error code with which the broker would refuse.
type Answer int32

const (
	// Granted means that the client has the right, or that the id is resolved.
	Granted Answer = 0
	// Pending means that the broker has been asked. Park: the frame is offered
	// again with the answer, and the wait ends with the connection at the latest.
	Pending Answer = 1 << 16
)

// Code is the Kafka error code of an answer that is neither Granted nor Pending.
func (a Answer) Code() int16 { return int16(a) }

const (
	rightsLifetime = 10 * time.Second
	errorLifetime  = 250 * time.Millisecond
	// A request that needs many answers in turn would never have them all if the
	// first could expire meanwhile. So while answers keep coming within
	// answerStreak of each other, old ones last up to maxStreak longer.
	answerStreak = 50 * time.Millisecond
	maxStreak    = 30 * time.Second
	// maxAnswers is for all the handlers of a connection together.
	maxAnswers = 8192
)

type subject int8

const (
	topicSubject subject = iota
	groupSubject
	topicIDSubject
	transactionSubject
)

type question struct {
	subject subject
	name    string
}

// key stands for q in the cache. A client chooses the name, so the tail
// of a long one is kept as a digest.
func (q question) key() question {
	if len(q.name) > setting.MaxTopicLength {
		digest := sha256.Sum256([]byte(q.name))
		q.name = q.name[:setting.MaxTopicLength] + string(digest[:])
	}
	return q
}

type entry struct {
	operations int32
	partitions int
	code       int16
	expires    time.Time
}

// Access asks the broker questions on one client's own connection, so that the
// answers are that client's, and remembers them briefly.
type Access struct {
	client     *kafka.Client
	conn       *proxy.Conn
	cache      map[question]entry
	asking     bool
	lastAnswer time.Time
	// queued holds, by key, the questions that came up while another was being
	// asked. One pass over a request can so raise all that it needs answered.
	queued    map[question]question
	lastSweep time.Time
	stoppedAt time.Time
}

// AccessOf returns the connection's one Access, which all its handlers share.
func AccessOf(c *kafka.Client, conn *proxy.Conn) *Access {
	a := proxy.Shared[Access](conn)
	a.client, a.conn = c, conn
	return a
}

// Topic says whether the client may do an operation on a topic.
func (a *Access) Topic(name string, operation kmsg.ACLOperation) Answer {
	return a.right(question{topicSubject, name}, operation, kerr.TopicAuthorizationFailed)
}

// Partition says whether the client may write to a partition, and that it exists.
func (a *Access) Partition(topic string, partition int32) Answer {
	if answer := a.Topic(topic, kmsg.ACLOperationWrite); answer != Granted {
		return answer
	}
	q := question{topicSubject, topic}.key()
	f := a.cache[q]
	if partition >= 0 && int(partition) < f.partitions {
		return Granted
	}
	if asked := f.expires.Add(-rightsLifetime); time.Since(asked) > errorLifetime && time.Since(a.lastAnswer) > answerStreak {
		delete(a.cache, q) // the topic may have grown since
		return a.Topic(topic, kmsg.ACLOperationWrite)
	}
	return Answer(kerr.UnknownTopicOrPartition.Code)
}

// Group says whether the client may do an operation on a group. Only the
// group's coordinator knows; other brokers answer NOT_COORDINATOR.
func (a *Access) Group(group string, operation kmsg.ACLOperation) Answer {
	return a.right(question{groupSubject, group}, operation, kerr.GroupAuthorizationFailed)
}

// Transaction says whether the client may write under a transactional id.
func (a *Access) Transaction(id string) Answer {
	_, answer := a.find(question{transactionSubject, id})
	return answer
}

func (a *Access) right(q question, operation kmsg.ACLOperation, denied *kerr.Error) Answer {
	operations, answer := a.find(q)
	if answer == Granted && !kafka.Permits(operations, operation) {
		return Answer(denied.Code)
	}
	return answer
}

// rightsPending is the code of a Refusal that cannot be worded yet. Park, as for Pending.
const rightsPending = math.MinInt16

// hideFromUnauthorized keeps the proxy's reasons from a client that the broker would
// refuse anyway. They would tell it which topics are governed, and a topic id's name.
func (a *Access) hideFromUnauthorized(refusal Refusal, topic string, operation kmsg.ACLOperation) Refusal {
	if refusal.Code == 0 {
		return refusal
	}
	switch answer := a.Topic(topic, operation); answer {
	case Pending:
		return Refusal{Code: rightsPending}
	case Answer(kerr.TopicAuthorizationFailed.Code):
		return Refusal{Code: answer.Code()}
	default:
		return refusal
	}
}

// TopicName resolves a topic id. It does not allocate once any connection has
// resolved that id.
func (a *Access) TopicName(id [16]byte) (string, Answer) {
	if name, known := a.client.TopicName(id); known {
		return name, Granted
	}
	_, answer := a.find(question{topicIDSubject, string(id[:])})
	return "", answer
}

// NameTopics fills in the Topic of each of a Produce request's partitions. Unless
// the verdict is Forward, return it: it parks the request, or refuses it for an unknown id.
func (a *Access) NameTopics(r *proxy.Request) proxy.Verdict {
	partitions := r.Produce().Partitions
	for i := range partitions {
		switch answer := a.NameTopic(r, &partitions[i]); answer {
		case Granted:
		case Pending:
			return proxy.Park
		default:
			unknown := partitions[i].TopicID
			return RefuseProduce(r, func(_ string, id [16]byte, _ int32) Refusal {
				if id != unknown {
					return Refusal{}
				}
				return Refusal{Code: answer.Code()}
			})
		}
	}
	return proxy.Forward
}

// NameTopic fills in the Topic of one partition, if the request has only its id.
func (a *Access) NameTopic(r *proxy.Request, p *proxy.ProducePartition) (answer Answer) {
	if p.Topic == "" && r.Version() >= wire.FirstTopicIDVersion {
		p.Topic, answer = a.TopicName(p.TopicID)
	}
	return answer
}

// stopClock keeps answers from expiring during one long pass over a request,
// which would then never have them all.
func (a *Access) stopClock() (restart func()) {
	a.stoppedAt = time.Now()
	return func() { a.stoppedAt = time.Time{} }
}

func (a *Access) find(q question) (int32, Answer) {
	now := cmp.Or(a.stoppedAt, time.Now())
	stale := func(_ question, f entry) bool {
		if now.Sub(a.lastAnswer) < answerStreak {
			return now.Sub(f.expires) > maxStreak
		}
		return now.After(f.expires)
	}
	if f, found := a.cache[q.key()]; found && !stale(q, f) {
		return f.operations, Answer(f.code)
	}
	if !a.asking && len(a.cache) >= maxAnswers && now.Sub(a.lastSweep) > errorLifetime {
		maps.DeleteFunc(a.cache, stale)
		a.lastSweep = now
	}
	_, queued := a.queued[q.key()]
	switch full := len(a.cache)+len(a.queued) >= maxAnswers; {
	case a.asking && !full && !queued:
		if a.queued == nil {
			a.queued = map[question]question{}
		}
		q.name = strings.Clone(q.name)
		a.queued[q.key()] = q
	case a.asking:
	case full:
		return 0, Answer(kerr.RequestTimedOut.Code)
	default:
		a.ask(question{q.subject, strings.Clone(q.name)})
	}
	return 0, Pending
}

// askNext follows the answer to a question, which may have been queued again meanwhile.
func (a *Access) askNext(answered question) {
	delete(a.queued, answered.key())
	for key, q := range a.queued {
		delete(a.queued, key)
		a.ask(q)
		return
	}
	a.queued = nil
}

func (a *Access) ask(q question) {
	var request kmsg.Request
	read := kafka.TopicRights
	switch q.subject {
	case topicSubject:
		request = kafka.TopicRightsRequest(q.name)
	case groupSubject:
		request, read = kafka.GroupRightsRequest(q.name), kafka.GroupRights
	case transactionSubject:
		request, read = kafka.TransactionRightsRequest(q.name), kafka.TransactionRights
	case topicIDSubject:
		// Every broker that takes topic ids in other requests has Metadata v12.
		id := [16]byte([]byte(q.name))
		request = &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: id}}}
		read = func(reply kmsg.Response) (int32, int16) { return 0, a.learn(id, reply) }
	}
	a.asking = true
	a.conn.Ask(request, func(reply kmsg.Response) {
		defer a.askNext(q)
		a.asking, a.lastAnswer = false, time.Now()
		f := entry{expires: a.lastAnswer.Add(rightsLifetime)}
		if f.operations, f.code = read(reply); f.code != 0 {
			f.expires = a.lastAnswer.Add(errorLifetime)
		} else if q.subject == topicIDSubject {
			return // the name is in the shared cache
		}
		if metadata, ok := reply.(*kmsg.MetadataResponse); ok && len(metadata.Topics) == 1 {
			f.partitions = len(metadata.Topics[0].Partitions)
		}
		if a.cache == nil {
			a.cache = map[question]entry{}
		}
		a.cache[q.key()] = f
	})
}

func (a *Access) learn(id [16]byte, reply kmsg.Response) int16 {
	if metadata, ok := reply.(*kmsg.MetadataResponse); ok && len(metadata.Topics) == 1 && id != [16]byte{} {
		switch topic := metadata.Topics[0]; {
		case topic.ErrorCode == kerr.TopicAuthorizationFailed.Code:
			return topic.ErrorCode
		case topic.TopicID == id && topic.Topic != nil && *topic.Topic != "":
			a.client.LearnTopic(id, *topic.Topic)
			return 0
		}
	}
	return kerr.UnknownTopicID.Code
}
