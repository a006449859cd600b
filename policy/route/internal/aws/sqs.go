package aws

import (
	"context"
	"regexp"
	"strconv"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"penstock/internal/setting"
	"penstock/policy/route/internal/field"
)

const (
	maxSQSBytes = 1 << 20 // of a message, and of a call
	queueName   = `[\w-]{1,80}|[\w-]{1,75}\.fifo`
)

// A queue's URL is only a parameter: every call goes to the endpoint.
var queues = addressing{
	service: serviceSQS, key: "queue",
	forms: []*regexp.Regexp{
		nameForm(queueName),
		arnForm("sqs", "", queueName),
		regexp.MustCompile(`^https?://(?:sqs\.(?P<region>` + regionPattern + `)\.amazonaws\.com(?:\.cn)?|[\w.:\[\]-]{1,260})/\d{12}/(?P<name>` + queueName + `)$`),
	},
	hint: "a queue's URL, its ARN, or its name of up to 80 letters, digits, '_' and '-'",
}

// SQS sends each record to a queue.
type SQS struct {
	Queue    field.Config      `yaml:"queue,short"`
	Allow    []setting.Pattern `yaml:"allow"`
	Envelope `yaml:",inline"`
}

func (c *SQS) compile() (Builder, error) {
	limit, err := sizeLimit(c.MaxMessageBytes, maxSQSBytes, maxSQSBytes)
	if err != nil {
		return nil, err
	}
	queue, err := queues.compile(c.Queue, c.Allow, maxCallEntries, maxSQSBytes)
	if err != nil {
		return nil, err
	}
	envelope, err := c.Envelope.compile(serviceSQS, queue.constant)
	if err != nil {
		return nil, err
	}
	return func(in Input) ([]*Message, error) {
		m, err := queue.message(in.Fields)
		if err != nil {
			return nil, err
		}
		if err := checkBody(in.Body, isXMLCharacter); err != nil {
			return nil, err
		}
		if err := envelope.fill(m, in); err != nil {
			return nil, err
		}
		return []*Message{m}, m.checkSize(limit)
	}, nil
}

func (s *services) sendToQueue(ctx context.Context, to destination, batch []*Message) ([]error, error) {
	inRegion := func(o *sqs.Options) { o.Region = to.region }
	url, err := s.queueURL(ctx, to, inRegion)
	if err != nil {
		return nil, err
	}
	entries := make([]types.SendMessageBatchRequestEntry, len(batch))
	for i, m := range batch {
		entries[i] = types.SendMessageBatchRequestEntry{
			Id: new(strconv.Itoa(i)), MessageBody: new(string(m.body)),
			MessageGroupId: orNil(m.group), MessageDeduplicationId: orNil(m.deduplicationID),
			MessageAttributes: convertAttributes(m.attributes, func(a attributeValue) types.MessageAttributeValue {
				text, binary := a.parts()
				return types.MessageAttributeValue{DataType: &a.dataType, StringValue: text, BinaryValue: binary}
			}),
		}
	}
	reply, err := s.sqs.SendMessageBatch(ctx, &sqs.SendMessageBatchInput{QueueUrl: &url, Entries: entries}, inRegion)
	if err != nil {
		return nil, err
	}
	results := unanswered(len(batch))
	for _, entry := range reply.Successful {
		results.set(entry.Id, nil)
	}
	for _, entry := range reply.Failed {
		results.set(entry.Id, entryFailure(entry.Code, entry.Message, entry.SenderFault))
	}
	return results, nil
}

func (s *services) queueURL(ctx context.Context, queue destination, inRegion func(*sqs.Options)) (string, error) {
	if strings.Contains(queue.address, "://") {
		return queue.address, nil
	}
	return s.lookups.get(ctx, queue, func() (string, error) {
		reply, err := s.sqs.GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: &queue.name, QueueOwnerAWSAccountId: orNil(queue.account)}, inRegion)
		if err != nil {
			return "", err
		}
		return sdk.ToString(reply.QueueUrl), nil
	})
}
