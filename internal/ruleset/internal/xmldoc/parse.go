package xmldoc

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unique"

	"golang.org/x/net/html/charset"
	"golang.org/x/text/encoding/unicode"
)

// maxAttributes bounds an element's, which are searched one by one.
const maxAttributes = 1000

// Space is what XML counts as white space.
const Space = " \t\r\n"

// RepeatError is an element that has one attribute twice, which readers that let it pass settle differently.
type RepeatError struct{ Element, Attribute string }

func (e *RepeatError) Error() string {
	return fmt.Sprintf("the element %.100s repeats the attribute %.100s", e.Element, e.Attribute)
}

var (
	declaration      = regexp.MustCompile(`^\s*<\?xml\s[^>]*\?>`)
	declaredEncoding = regexp.MustCompile(`^(\s*<\?xml\s[^>]*?encoding\s*=\s*["'])([^"']*)`)
	// surrogate is a reference from U+D800 to U+DFFF, which encoding/xml would turn into U+FFFD.
	surrogate = regexp.MustCompile(`&#(x0*[dD][89a-fA-F][[:xdigit:]]{2}|0*(5529[6-9]|55[3-9]\d\d|56\d{3}|57[0-2]\d\d|573[0-3]\d|5734[0-3]));`)
)

// parser resolves namespaces itself, since encoding/xml gives a name's prefix or its URI but not both.
type parser struct {
	Document
	maxDepth, maxNodes int

	open         *Node
	depth, nodes int
	// scopes has each prefix's URIs, the innermost last. As handles, long ones cost no more to compare.
	scopes map[string][]unique.Handle[string]
	// text is what has been read of a text node, which CDATA does not interrupt.
	text []byte
}

// Parse refuses a DOCTYPE, so that no entity is ever defined.
func Parse(text []byte, maxDepth, maxNodes int) (*Document, error) {
	text, err := asUTF8(text)
	if err != nil {
		return nil, fmt.Errorf("it is not XML: %w", err)
	}
	text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	p := parser{maxDepth: maxDepth, maxNodes: maxNodes, open: &Node{Kind: Root}}
	p.scopes = map[string][]unique.Handle[string]{"": {unique.Make("")}, "xml": {unique.Make(XMLNamespace)}}
	p.Root, p.declaration = p.open, string(declaration.Find(text))
	text = text[len(p.declaration):]
	for tokens := xml.NewDecoder(bytes.NewReader(text)); ; {
		from := tokens.InputOffset()
		token, err := tokens.RawToken()
		if errors.Is(err, io.EOF) {
			return &p.Document, p.finish()
		} else if err != nil {
			return nil, fmt.Errorf("it is not XML: %w", err)
		}
		if err := p.take(token, text[from:tokens.InputOffset()]); err != nil {
			return nil, err
		}
		if p.nodes > p.maxNodes {
			return nil, fmt.Errorf("the XML has more than %d nodes", p.maxNodes)
		}
	}
}

func asUTF8(text []byte) ([]byte, error) {
	if bytes.HasPrefix(text, []byte("\xff\xfe")) || bytes.HasPrefix(text, []byte("\xfe\xff")) {
		return unicode.UTF16(unicode.BigEndian, unicode.ExpectBOM).NewDecoder().Bytes(text)
	}
	text = bytes.TrimPrefix(text, []byte("\uFEFF"))
	declared := declaredEncoding.FindSubmatch(text)
	if declared == nil {
		return text, nil
	}
	switch encoding, name := charset.Lookup(string(declared[2])); {
	case encoding == nil:
		return nil, fmt.Errorf("the encoding %.40q is not known", declared[2])
	case strings.HasPrefix(name, "utf-"): // a declaration that could be read is not in UTF-16, whatever it says
		return text, nil
	default:
		return encoding.NewDecoder().Bytes(text)
	}
}

func (p *parser) take(token xml.Token, spelled []byte) error {
	// In comments, instructions and CDATA, a reference is only text.
	if !bytes.HasPrefix(spelled, []byte("<!")) && !bytes.HasPrefix(spelled, []byte("<?")) && bytes.Contains(spelled, []byte("&#")) {
		if half := surrogate.Find(spelled); half != nil {
			return fmt.Errorf("it is not XML: %.40s is half of a surrogate pair, and no character", half)
		}
	}
	switch token := token.(type) {
	case xml.StartElement:
		return p.start(token, spelled)
	case xml.EndElement:
		return p.end(token.Name)
	case xml.CharData:
		if p.open == p.Root && len(bytes.Trim(spelled, Space)) > 0 {
			return errors.New("it is not XML: there is text outside the root element")
		}
		p.text = append(p.text, token...)
	case xml.Comment:
		p.add(&Node{Kind: Comment, Value: string(token)})
	case xml.ProcInst:
		if token.Target == "xml" {
			return errors.New("it is not XML: its declaration is malformed, or does not come first")
		}
		p.add(&Node{Kind: Instruction, Local: token.Target, Value: string(token.Inst)})
	case xml.Directive:
		return errors.New("the XML has a DOCTYPE, which is not read")
	}
	return nil
}

func (p *parser) add(node *Node) {
	if p.open == p.Root {
		node.lead, p.text = string(p.text), p.text[:0]
	}
	p.endText()
	p.open.Children = append(p.open.Children, p.place(node))
}

func (p *parser) endText() {
	if len(p.text) > 0 {
		p.open.Children, p.text = append(p.open.Children, p.place(&Node{Kind: Text, Value: string(p.text)})), p.text[:0]
	}
}

func (p *parser) place(node *Node) *Node {
	p.nodes++
	node.Parent, node.Order = p.open, p.nodes
	return node
}

func (p *parser) start(tag xml.StartElement, spelled []byte) error {
	element := &Node{Kind: Element, Prefix: tag.Name.Space, Local: tag.Name.Local}
	switch p.depth++; {
	case p.depth > p.maxDepth:
		return fmt.Errorf("the XML is nested more than %d deep", p.maxDepth)
	case len(tag.Attr) > maxAttributes:
		return fmt.Errorf("an element of the XML has more than %d attributes", maxAttributes)
	case p.depth == 1 && p.Element != nil:
		return errors.New("it is not XML: it has several root elements")
	case p.depth == 1:
		p.Element = element
	}
	p.add(element)
	p.open = element
	for _, attribute := range normalized(tag, spelled) {
		node := &Node{Kind: Attribute, Prefix: attribute.Name.Space, Local: attribute.Name.Local, Value: attribute.Value}
		if node.Prefix == "xmlns" || node.Name() == "xmlns" {
			if node.Prefix == "" {
				node.Local = ""
			}
			node.Kind, node.Prefix = Namespace, ""
			p.scopes[node.Local] = append(p.scopes[node.Local], unique.Make(node.Value))
		}
		element.Attributes = append(element.Attributes, p.place(node))
	}
	type name struct {
		kind  Kind
		uri   unique.Handle[string]
		local string
	}
	seen := map[name]bool{}
	for _, attribute := range element.Attributes {
		if err := p.resolve(attribute); err != nil {
			return err
		}
		own := name{kind: attribute.Kind, local: attribute.Local}
		if uris := p.scopes[attribute.Prefix]; attribute.Prefix != "" {
			own.uri = uris[len(uris)-1]
		}
		if seen[own] {
			return &RepeatError{element.Name(), attribute.spelling()}
		}
		seen[own] = true
	}
	return p.resolve(element)
}

// normalized has spaces for the tabs and line ends that were not written as
// references. encoding/xml leaves that out, and only the tag's text tells the two apart.
func normalized(tag xml.StartElement, spelled []byte) []xml.Attr {
	if !slices.ContainsFunc(tag.Attr, func(a xml.Attr) bool { return strings.ContainsAny(a.Value, "\t\n") }) {
		return tag.Attr
	}
	spaced := strings.NewReplacer("\t", " ", "\n", " ").Replace(string(spelled))
	token, _ := xml.NewDecoder(strings.NewReader(spaced)).RawToken() // it has been read before
	tag, _ = token.(xml.StartElement)
	return tag.Attr
}

func (p *parser) resolve(node *Node) error {
	if strings.Contains(node.Local, ":") {
		return fmt.Errorf("it is not XML: the name %.100s has a colon out of place", node.Name())
	} else if node.Kind != Element && node.Prefix == "" {
		return nil // the default namespace is for elements only
	}
	if uris := p.scopes[node.Prefix]; len(uris) > 0 {
		node.URI = uris[len(uris)-1].Value()
	}
	if node.URI == "" && node.Prefix != "" {
		return fmt.Errorf("it is not XML: the prefix of %.100s is not declared", node.Name())
	}
	return nil
}

func (p *parser) end(name xml.Name) error {
	if p.open == p.Root || name != (xml.Name{Space: p.open.Prefix, Local: p.open.Local}) {
		return fmt.Errorf("it is not XML: the end tag of %.100s does not close the open element", name.Local)
	}
	p.endText()
	for _, attribute := range p.open.Attributes {
		if uris := p.scopes[attribute.Local]; attribute.Kind == Namespace {
			p.scopes[attribute.Local] = uris[:len(uris)-1]
		}
	}
	p.open, p.depth = p.open.Parent, p.depth-1
	return nil
}

func (p *parser) finish() error {
	switch p.trailingSpace = string(p.text); {
	case p.Element == nil:
		return errors.New("it is not XML: it has no root element")
	case p.open != p.Root:
		return fmt.Errorf("it is not XML: the element %.100s is not closed", p.open.Name())
	}
	return nil
}
