package sow

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/setting"
)

// Governs lists the topics that clients must be kept from writing, and those whose fetches are edited.
func (c Config) Governs() []control.Scope {
	var scopes []control.Scope
	for _, rule := range c {
		if len(rule.Writes()) == 0 {
			scopes = append(scopes, control.Scope{Kind: control.EditedTopic, Pattern: setting.Pattern(rule.Name)})
		}
		for _, topic := range rule.Writes() {
			scopes = append(scopes, control.Scope{Kind: control.OwnedTopic, Pattern: setting.Pattern(topic)})
		}
	}
	return scopes
}

// Needs lists the rights that the proxy's own identity needs on topics.
func (c Config) Needs() []kafka.ACL {
	var needs []kafka.ACL
	for _, rule := range c {
		switch source := string(rule.Source); {
		case source == "":
			needs = append(needs, kafka.TopicACLs(rule.Name, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationRead)...)
		case rule.Source.IsGlob():
			needs = append(needs, kafka.TopicACLs(source, kmsg.ACLOperationRead)...)
		case !c.defines(source):
			needs = append(needs, kafka.TopicACLs(source, kmsg.ACLOperationCreate, kmsg.ACLOperationRead)...)
		}
		for _, topic := range rule.Writes() {
			needs = append(needs, kafka.OwnedTopicACLs(topic)...)
		}
		if rule.Source != "" && rule.History > 0 {
			needs = append(needs, kafka.TopicACLs(rule.Name, kmsg.ACLOperationAlterConfigs)...)
		}
	}
	return needs
}
