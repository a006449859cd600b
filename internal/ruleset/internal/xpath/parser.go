package xpath

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"penstock/internal/ruleset/internal/xmldoc"
)

// maxLength also bounds how deep parsing and evaluating may recurse.
const maxLength = 4096

const localName = `[\pL\p{Nl}_][\pL\pN\pM_.·-]*`

var (
	namePattern = regexp.MustCompile(`^` + localName + `(?::(?:\*|` + localName + `))?`)
	// tokenPattern finds a token, or else any one character, after white space.
	tokenPattern = regexp.MustCompile(`^(?s)[ \t\r\n]*(` + namePattern.String()[1:] + `|\d+\.?\d*|\.\d+|"[^"]*"|'[^']*'|\.\.|::|//|[!<>]=|.|$)`)
	numberStart  = regexp.MustCompile(`^\.?\d`)
)

// operators has the binary ones but |, those that bind most weakly first.
var operators = [][]string{{"or"}, {"and"}, {"=", "!="}, {"<", "<=", ">", ">="}, {"+", "-"}, {"*", "div", "mod"}}

var nodeTypes = map[string]nodeTest{
	"node": anyNode, "text": isKind(xmldoc.Text), "comment": isKind(xmldoc.Comment), "processing-instruction": isKind(xmldoc.Instruction),
}

// parser builds expressions as it descends the grammar. After a mistake it finds no further tokens.
type parser struct {
	source     string
	namespaces map[string]string
	// token is empty at the end. rest follows it.
	token, rest string
	err         error
}

func parse(source string, namespaces map[string]string) (expression, error) {
	if len(source) > maxLength {
		return expression{}, fmt.Errorf("it has over %d bytes", maxLength)
	}
	p := &parser{source: source, namespaces: namespaces, rest: source}
	p.next()
	parsed := p.binary(0)
	if p.token != "" {
		p.unexpected("an operator or the end")
	}
	return parsed, p.err
}

func (p *parser) next() (passed string) {
	found := tokenPattern.FindStringSubmatch(p.rest)
	passed, p.token, p.rest = p.token, found[1], p.rest[len(found[0]):]
	return passed
}

func (p *parser) peek() string { return tokenPattern.FindStringSubmatch(p.rest)[1] }

func (p *parser) accept(token string) bool {
	if p.token != token {
		return false
	}
	p.next()
	return true
}

func (p *parser) expect(token string) {
	if !p.accept(token) {
		p.unexpected(token)
	}
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		p.err, p.token, p.rest = fmt.Errorf(format, args...), "", ""
	}
}

func (p *parser) unexpected(wanted string) {
	if p.token == "" {
		p.fail("it ends where %s should follow", wanted)
		return
	}
	column := utf8.RuneCountInString(p.source[:len(p.source)-len(p.rest)-len(p.token)]) + 1
	p.fail("column %d has %s in place of %s", column, p.token, wanted)
}

func (p *parser) needNodes(user string, operands ...expression) {
	for _, e := range operands {
		if e.kind != nodeSet {
			p.fail("%s is for nodes, and not for a %s", user, e.kind)
		}
	}
}

func (p *parser) binary(level int) expression {
	if level == len(operators) {
		return p.unary()
	}
	left := p.binary(level + 1)
	for slices.Contains(operators[level], p.token) {
		operator := p.next()
		left = combine(operator, left, p.binary(level+1))
	}
	return left
}

func combine(operator string, left, right expression) expression {
	switch operator {
	case "or":
		return ofTruth(func(f focus) bool { return left.truth(f) || right.truth(f) })
	case "and":
		return ofTruth(func(f focus) bool { return left.truth(f) && right.truth(f) })
	case "+", "-", "*", "div", "mod":
		return arithmetic(operator, left, right)
	}
	return comparison(operator, left, right)
}

func (p *parser) unary() expression {
	if p.accept("-") {
		operand := p.unary()
		return ofNumber(func(f focus) float64 { return -operand.number(f) })
	}
	all := p.path()
	for p.accept("|") {
		left, right := all, p.path()
		p.needNodes("|", left, right)
		all = ofNodes(func(f focus) []*xmldoc.Node { return union(left.nodes(f), right.nodes(f)) })
	}
	return all
}

func contextNode() expression {
	return ofNodes(func(f focus) []*xmldoc.Node { return []*xmldoc.Node{f.node} })
}

func (p *parser) path() (path expression) {
	switch {
	case p.token == "/" || p.token == "//":
		path = ofNodes(func(f focus) []*xmldoc.Node { return []*xmldoc.Node{f.root} })
		if p.token == "/" && !beginsStep(p.peek()) {
			p.next()
			return path
		}
	case beginsStep(p.token) && (p.peek() != "(" || nodeTypes[p.token] != nil):
		path = p.step().after(contextNode())
	default:
		path = p.filtered()
	}
	for p.token == "/" || p.token == "//" {
		if p.needNodes(p.token, path); p.next() == "//" {
			path = step{axis: axes["descendant-or-self"], test: anyNode}.after(path)
		}
		path = p.step().after(path)
	}
	return path
}

func beginsStep(token string) bool {
	return slices.Contains([]string{".", "..", "@", "*"}, token) || namePattern.MatchString(token)
}

func (p *parser) step() step {
	name := "child"
	switch {
	case p.accept("."):
		return step{axis: self, test: anyNode}
	case p.accept(".."):
		return step{axis: parent, test: anyNode}
	case p.accept("@"):
		name = "attribute"
	case p.peek() == "::":
		if name = p.next(); axes[name] == nil {
			p.fail("there is no axis %s", name)
		}
		p.next()
	}
	return step{axis: axes[name], test: p.nodeTest(name), predicates: p.predicates()}
}

func (p *parser) nodeTest(axis string) nodeTest {
	principal, special := map[string]xmldoc.Kind{"attribute": xmldoc.Attribute, "namespace": xmldoc.Namespace}[axis]
	if !special {
		principal = xmldoc.Element
	}
	if p.accept("*") {
		return isKind(principal)
	} else if !namePattern.MatchString(p.token) {
		p.unexpected("a name")
		return anyNode
	}
	name := p.next()
	if test := nodeTypes[name]; test != nil && p.accept("(") {
		if name == "processing-instruction" && isLiteral(p.token) {
			target := p.literal()
			test = func(_ *evaluation, n *xmldoc.Node) bool { return n.Kind == xmldoc.Instruction && n.Local == target }
		}
		p.expect(")")
		return test
	}
	prefix, local, prefixed := strings.Cut(name, ":")
	switch {
	case !prefixed:
		return hasName(principal, "", name)
	case prefix == "xml":
		return hasName(principal, xmldoc.XMLNamespace, local)
	case p.namespaces[prefix] == "":
		p.fail("the prefix %s stands for nothing; give its URI in namespaces", prefix)
	}
	return hasName(principal, p.namespaces[prefix], local)
}

func (p *parser) predicates() (all []expression) {
	for p.accept("[") {
		all = append(all, p.binary(0))
		p.expect("]")
	}
	return all
}

func (p *parser) filtered() expression {
	primary := p.primary()
	if p.token != "[" {
		return primary
	}
	p.needNodes("a predicate", primary)
	predicates := p.predicates()
	return ofNodes(func(f focus) []*xmldoc.Node { return f.filter(primary.nodes(f), predicates) })
}

func isLiteral(token string) bool { return len(token) > 1 && (token[0] == '"' || token[0] == '\'') }

func (p *parser) literal() string {
	quoted := p.next()
	return quoted[1 : len(quoted)-1]
}

func (p *parser) primary() expression {
	switch {
	case p.accept("("):
		inner := p.binary(0)
		p.expect(")")
		return inner
	case isLiteral(p.token):
		literal := p.literal()
		return ofText(func(focus) string { return literal })
	case numberStart.MatchString(p.token):
		constant := parseNumber(p.next())
		e := ofNumber(func(focus) float64 { return constant })
		e.constant = constant
		return e
	case namePattern.MatchString(p.token):
		return p.call()
	case p.token == "$":
		p.fail("there are no variables")
	}
	p.unexpected("a path, a value or a function")
	return contextNode()
}

func (p *parser) call() expression {
	name := p.next()
	fn, known := functions[name]
	if name == "id" {
		p.fail("id() needs a DOCTYPE, which is not read; compare the attribute, as in //*[@id = 'a']")
	} else if !known {
		p.fail("XPath 1.0 has no function %s()", name)
	}
	var args []expression
	if p.expect("("); !p.accept(")") {
		for more := true; more; more = p.accept(",") {
			args = append(args, p.binary(0))
		}
		p.expect(")")
	}
	if len(args) < fn.least || len(args) > fn.most {
		p.fail("%s() cannot take %d arguments", name, len(args))
	} else if len(args) == 0 && fn.most == 1 {
		args = append(args, contextNode())
	}
	if fn.needsNodes {
		p.needNodes(name+"()", args...)
	}
	if p.err != nil {
		return contextNode()
	}
	return fn.build(args)
}
