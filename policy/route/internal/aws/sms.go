package aws

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/sns"

	"penstock/internal/setting"
	"penstock/policy/route/internal/field"
)

const maxSMSLength = 1600

var e164 = regexp.MustCompile(`^\+[1-9]\d{1,14}$`)

// phones is the one destination of all text messages, so that no number is in a sink's
// name. SNS has no batch call for them.
var phones = destination{service: serviceSNS, name: "sms", callEntries: 1, callBytes: usualSNSBytes}

func checkPhoneNumber(number string) error {
	if !e164.MatchString(number) {
		return errors.New("is not in E.164 form: a '+' and up to 15 digits")
	}
	return nil
}

func (c *SNS) compileSMS() (Builder, error) {
	var unset field.Config
	if c.Topic != unset || c.Subject != unset || c.GroupID != unset || c.DeduplicationID != unset || c.MaxMessageBytes != 0 {
		return nil, setting.Invalid("phone_number", "takes only allow and attributes beside it; remove the other keys, which are for a topic")
	}
	allowed, err := c.PhoneNumber.CompileTarget("phone_number", c.Allow)
	if err != nil {
		return nil, err
	}
	number, err := compileChecked("phone_number", c.PhoneNumber, checkPhoneNumber)
	if err != nil {
		return nil, err
	}
	attributes, err := compileAttributes(serviceSNS, c.Attributes)
	if err != nil {
		return nil, err
	}
	return func(in Input) (_ []*Message, err error) {
		m := &Message{destination: phones, calculatedDestination: c.PhoneNumber.Expr != "", body: in.Body}
		if m.phoneNumber, err = number.text(in.Fields); err != nil {
			return nil, err
		}
		if _, err := allowed.Text(in.Fields); err != nil { // whose text has the number
			return nil, errors.New("the phone_number is not among those that allow lists")
		}
		if in.Body == nil {
			return nil, errTombstone
		} else if err := checkText(string(in.Body), maxSMSLength, nil); err != nil {
			return nil, fmt.Errorf("the text message %w", err)
		}
		if m.attributes, err = evaluateAttributes(attributes, in.Fields); err != nil {
			return nil, err
		}
		return []*Message{m}, m.checkSize(usualSNSBytes)
	}, nil
}

func (s *services) sendSMS(ctx context.Context, m *Message) ([]error, error) {
	_, err := s.sns.Publish(ctx, &sns.PublishInput{
		PhoneNumber: &m.phoneNumber, Message: new(string(m.body)), MessageAttributes: convertAttributes(m.attributes, snsAttribute),
	})
	if err != nil {
		f := classify(err)
		f.text = strings.ReplaceAll(f.text, m.phoneNumber[1:], "…")
		return nil, f
	}
	return []error{nil}, nil
}
