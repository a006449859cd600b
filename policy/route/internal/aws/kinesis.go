package aws

import (
	"context"
	"regexp"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"penstock/internal/setting"
	"penstock/policy/route/internal/field"
)

const (
	usualKinesisBytes     = 1 << 20
	maxKinesisBytes       = 10 << 20 // of a record, and of a call
	maxKinesisEntries     = 500
	maxPartitionKeyLength = 256
	streamName            = `[\w.-]{1,128}`
)

var streams = addressing{
	service: serviceKinesis, key: "stream",
	forms: []*regexp.Regexp{nameForm(streamName), arnForm("kinesis", "stream/", streamName)},
	hint:  "a stream's ARN, or its name of up to 128 letters, digits, '_', '.' and '-'",
}

// Kinesis puts each record into a data stream.
type Kinesis struct {
	Stream       field.Config      `yaml:"stream,short"`
	Allow        []setting.Pattern `yaml:"allow"`
	PartitionKey field.Config      `yaml:"partition_key"`
	// Ordered is true if it is nil.
	Ordered         *bool `yaml:"ordered" json:",omitempty"`
	MaxMessageBytes int   `yaml:"max_message_bytes"`
}

func (c *Kinesis) compile() (Builder, error) {
	limit, err := sizeLimit(c.MaxMessageBytes, usualKinesisBytes, maxKinesisBytes)
	if err != nil {
		return nil, err
	}
	stream, err := streams.compile(c.Stream, c.Allow, maxKinesisEntries, maxKinesisBytes)
	if err != nil {
		return nil, err
	}
	key, err := compileChecked("partition_key", c.PartitionKey, textOf(maxPartitionKeyLength, nil))
	if err != nil {
		return nil, err
	}
	ordered := c.Ordered == nil || *c.Ordered
	return func(in Input) ([]*Message, error) {
		m, err := stream.message(in.Fields)
		if err != nil {
			return nil, err
		}
		m.body, m.ordered = in.Body, ordered && (key.IsSet() || in.Record.Key != nil)
		if !key.IsSet() {
			m.group = defaultPartitionKey(in)
		} else if m.group, err = key.text(in.Fields); err != nil {
			return nil, err
		}
		return []*Message{m}, m.checkSize(limit)
	}, nil
}

// defaultPartitionKey keeps the order of each Kafka key, and spreads the records that have none.
func defaultPartitionKey(in Input) string {
	if in.Record.Key == nil {
		return digest([]byte(in.ID))
	} else if key := string(in.Record.Key); checkText(key, maxPartitionKeyLength, nil) == nil {
		return key
	}
	return digest(in.Record.Key)
}

func (s *services) putRecords(ctx context.Context, to destination, batch []*Message) ([]error, error) {
	inRegion := func(o *kinesis.Options) { o.Region = to.region }
	if slices.ContainsFunc(batch, func(m *Message) bool { return m.ordered }) {
		if err := s.checkDistribution(ctx, to, inRegion); err != nil {
			return nil, err
		}
	}
	request := new(kinesis.PutRecordsInput)
	request.StreamName, request.StreamARN = nameOrARN(to)
	for _, m := range batch {
		entry := types.PutRecordsRequestEntry{PartitionKey: &m.group, Data: m.body}
		if m.body == nil {
			entry.Data = []byte{} // the SDK takes nil for a field that was forgotten
		}
		request.Records = append(request.Records, entry)
	}
	reply, err := s.kinesis.PutRecords(ctx, request, inRegion)
	if err != nil {
		return nil, err
	}
	return resultsInOrder(len(batch), reply.Records, func(entry types.PutRecordsResultEntry) (id, code, message *string) {
		return entry.SequenceNumber, entry.ErrorCode, entry.ErrorMessage
	}), nil
}

func nameOrARN(stream destination) (name, arn *string) {
	if stream.isARN() {
		return nil, &stream.address
	}
	return &stream.name, nil
}

// checkDistribution is needed because a stream with AUTO distribution takes any
// partition key, and ignores it. A key's records would go to many shards, in no order.
func (s *services) checkDistribution(ctx context.Context, stream destination, inRegion func(*kinesis.Options)) error {
	const otherwise = "or set ordered: false on the destination"
	_, err := s.lookups.get(ctx, stream, func() (string, error) {
		request := new(kinesis.DescribeStreamSummaryInput)
		request.StreamName, request.StreamARN = nameOrARN(stream)
		reply, err := s.kinesis.DescribeStreamSummary(ctx, request, inRegion)
		switch {
		case err != nil:
			return "", explainDenial(err, "it is not known whether the stream keeps the order of a key; grant kinesis:DescribeStreamSummary, "+otherwise)
		case reply.StreamDescriptionSummary != nil && reply.StreamDescriptionSummary.RecordDistributionStrategy == types.RecordDistributionStrategyAuto:
			return "", &failure{kind: down, text: "the stream's record distribution is AUTO, which ignores keys and so loses their order; change it to USER_PARTITION_KEY, " + otherwise}
		}
		return "", nil
	})
	return err
}
