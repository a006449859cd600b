package aws

import (
	"context"
	"regexp"
	"strconv"
	"unicode"

	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sns/types"

	"penstock/internal/setting"
	"penstock/policy/route/internal/field"
)

const (
	// A topic's limit is that of a message, and of a call too.
	usualSNSBytes    = 256 << 10
	maxSNSBytes      = 1 << 20
	maxSubjectLength = 99
)

var topics = addressing{
	service: serviceSNS, key: "topic",
	forms: []*regexp.Regexp{arnForm("sns", "", `[\w-]{1,256}|[\w-]{1,251}\.fifo`)},
	hint:  "a topic's ARN, such as arn:aws:sns:eu-west-1:123456789012:orders",
}

// SNS publishes each record to a topic, or sends it as a text message.
type SNS struct {
	Topic       field.Config      `yaml:"topic,short"`
	PhoneNumber field.Config      `yaml:"phone_number"`
	Allow       []setting.Pattern `yaml:"allow"`
	Subject     field.Config      `yaml:"subject"`
	Envelope    `yaml:",inline"`
}

func (c *SNS) compile() (Builder, error) {
	if c.PhoneNumber != (field.Config{}) {
		return c.compileSMS()
	}
	limit, err := sizeLimit(c.MaxMessageBytes, usualSNSBytes, maxSNSBytes)
	if err != nil {
		return nil, err
	}
	topic, err := topics.compile(c.Topic, c.Allow, maxCallEntries, limit)
	if err != nil {
		return nil, err
	}
	subject, err := compileChecked("subject", c.Subject, textOf(maxSubjectLength, func(r rune) bool {
		return !unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp)
	}))
	if err != nil {
		return nil, err
	}
	envelope, err := c.Envelope.compile(serviceSNS, topic.constant)
	if err != nil {
		return nil, err
	}
	return func(in Input) ([]*Message, error) {
		m, err := topic.message(in.Fields)
		if err != nil {
			return nil, err
		}
		if err := checkBody(in.Body, nil); err != nil {
			return nil, err
		}
		if m.subject, err = subject.optional(in.Fields); err != nil {
			return nil, err
		}
		if err := envelope.fill(m, in); err != nil {
			return nil, err
		}
		return []*Message{m}, m.checkSize(limit)
	}, nil
}

func (s *services) publish(ctx context.Context, to destination, batch []*Message) ([]error, error) {
	entries := make([]types.PublishBatchRequestEntry, len(batch))
	for i, m := range batch {
		entries[i] = types.PublishBatchRequestEntry{
			Id: new(strconv.Itoa(i)), Message: new(string(m.body)), Subject: orNil(m.subject),
			MessageGroupId: orNil(m.group), MessageDeduplicationId: orNil(m.deduplicationID),
			MessageAttributes: convertAttributes(m.attributes, snsAttribute),
		}
	}
	reply, err := s.sns.PublishBatch(ctx, &sns.PublishBatchInput{TopicArn: &to.address, PublishBatchRequestEntries: entries},
		func(o *sns.Options) { o.Region = to.region })
	if err != nil {
		return nil, err
	}
	results := unanswered(len(batch))
	for _, published := range reply.Successful {
		results.set(published.Id, nil)
	}
	for _, failed := range reply.Failed {
		results.set(failed.Id, entryFailure(failed.Code, failed.Message, failed.SenderFault))
	}
	return results, nil
}

func snsAttribute(a attributeValue) types.MessageAttributeValue {
	text, binary := a.parts()
	return types.MessageAttributeValue{DataType: &a.dataType, StringValue: text, BinaryValue: binary}
}
