// Package grant spells rights in the form in which an operator grants them: as
// kafka-acls commands, or as an IAM policy for Amazon MSK. It keeps no state.
package grant

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
)

// resourcesPerCommand keeps a line short enough to paste into a terminal.
const resourcesPerCommand = 12

// AdminFile stands for the file with the client settings of whoever runs the commands.
const AdminFile = "admin.properties"

// Target is a cluster, and who is to get rights on it.
type Target struct {
	Brokers []string
	// Secured says that the brokers take TLS or SASL.
	Secured bool
	// Principal is as in "User:ann". If it is empty, the commands take the name from $PRINCIPAL.
	Principal string
}

// NamesPrincipal is false if the commands need $PRINCIPAL. To Kafka, "User:*" is everybody.
func (t Target) NamesPrincipal() bool {
	return t.Principal != "" && t.Principal != "User:*" && isKept(t.Principal)
}

// isKept is false for a name that would not reach the brokers as it is: kafka-acls trims names, and no argument holds NUL.
func isKept(name string) bool {
	return name == strings.TrimFunc(name, func(r rune) bool { return r <= ' ' }) && !strings.ContainsRune(name, 0)
}

// Commands gives lines for a shell that grant exactly these ACLs.
func (t Target) Commands(acls []kafka.ACL) (lines []string) {
	start := "kafka-acls.sh --bootstrap-server " + quote(strings.Join(t.Brokers, ","))
	if t.Secured {
		start += " --command-config " + AdminFile
	}
	if start += " --add --allow-principal "; t.NamesPrincipal() {
		start += quote(t.Principal)
	} else {
		start += `"User:${PRINCIPAL:?}"`
	}
	acls = slices.DeleteFunc(slices.Clone(acls), func(acl kafka.ACL) bool {
		if !isKept(acl.Name) {
			lines = append(lines, fmt.Sprintf("# kafka-acls would change this name, so grant it through the Admin API: %s", acl))
		}
		return !isKept(acl.Name)
	})
	for _, g := range groups(acls) {
		for resources := range slices.Chunk(g.resources, resourcesPerCommand) {
			words := []string{start}
			for _, operation := range g.operations {
				words = append(words, "--operation", pascalCase(operation.String()))
			}
			if resources[0].prefixed {
				words = append(words, "--resource-pattern-type prefixed")
			}
			for _, r := range resources {
				words = append(words, r.option())
			}
			lines = append(lines, strings.Join(words, " "))
		}
	}
	return lines
}

func (r resource) option() string {
	flag := "--" + r.kebabCase()
	if r.kind == kmsg.ACLResourceTypeUser {
		flag += "-principal"
	}
	if r.name == "" {
		return fmt.Sprintf(`%s "${%s:?}"`, flag, r.kind)
	}
	return flag + " " + quote(r.name)
}

func pascalCase(constant string) string {
	words := strings.Split(constant, "_")
	for i, word := range words {
		words[i] = word[:1] + strings.ToLower(word[1:])
	}
	return strings.Join(words, "")
}

var plainWord = regexp.MustCompile(`^[\w.-][\w.:,@/=-]*$`)

// quote makes one word of any text. What cannot be shown takes the $'…' of POSIX 2024, which bash and zsh have.
func quote(text string) string {
	switch {
	case plainWord.MatchString(text):
		return text
	case !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }):
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	// In a shell without that form, this is still one word that does nothing.
	var escaped strings.Builder
	for _, b := range []byte(text) {
		if b < ' ' || b > '~' || b == '\'' || b == '\\' || b == '!' {
			fmt.Fprintf(&escaped, `\%03o`, b)
		} else {
			escaped.WriteByte(b)
		}
	}
	return "$'" + escaped.String() + "'"
}
