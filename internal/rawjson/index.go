package rawjson

// keptMembers bounds what an Index holds on to after an unusually wide object.
const keptMembers = 4096

type state uint8

const (
	unread state = iota
	reading
	valid
	invalid
)

type member struct{ name, value string }

// Index finds the top-level members of text that may not be JSON. It reads no
// further than it must, and no part twice. The zero Index holds empty text.
type Index struct {
	text    string
	at      int
	state   state
	members []member
}

// Reset starts on another text.
func (x *Index) Reset(text string) {
	if cap(x.members) > keptMembers {
		x.members = nil
	}
	x.text, x.state, x.members = text, unread, x.members[:0]
}

// Text is what Reset was given.
func (x *Index) Text() string { return x.text }

// Member gives the first member of the name, or "". The member is JSON, but
// what follows it has not been checked. Once Valid has said no, it finds nothing.
func (x *Index) Member(name string) string {
	for i := range x.members {
		if m := &x.members[i]; m.name == name {
			return m.value
		}
	}
	return x.readTo(name, true)
}

// Count says how many members have the name, and gives the last. It comes after Valid.
func (x *Index) Count(name string) (last string, count int) {
	for i := range x.members {
		if m := &x.members[i]; m.name == name {
			last, count = m.value, count+1
		}
	}
	return last, count
}

// Valid reads the rest, and reports whether the whole text is JSON.
func (x *Index) Valid() bool {
	if x.state < valid {
		x.readTo("", false)
	}
	return x.state == valid
}

// Invalid reports a fault in what has been read so far, and reads no more.
func (x *Index) Invalid() bool { return x.state == invalid }

func (x *Index) open() {
	start := skipSpace(x.text, 0)
	x.at = skipSpace(x.text, start+1)
	if peek(x.text, start) == '{' && peek(x.text, x.at) == '"' {
		x.state = reading
	} else {
		x.finish(Valid(x.text))
	}
}

func (x *Index) finish(isJSON bool) {
	if x.state = valid; !isJSON {
		x.state, x.members = invalid, x.members[:0]
	}
}

func (x *Index) readTo(wanted string, stop bool) string {
	if x.state == unread {
		x.open()
	}
	for text, at := x.text, x.at; x.state == reading; {
		nameEnd, escaped := skipString(text, at)
		start := skipColon(text, nameEnd)
		end := skipValue(text, start, 1)
		if end == bad {
			x.finish(false)
			break
		}
		name, value := text[at+1:nameEnd-1], text[start:end]
		if escaped {
			name, _ = unescape(name)
		}
		x.members = append(x.members, member{name, value})

		end = skipSpace(text, end)
		at = skipSpace(text, end+1)
		if next := peek(text, end); next != ',' || peek(text, at) != '"' {
			x.finish(next == '}' && at == len(text))
		}
		if stop && name == wanted && x.state != invalid {
			x.at = at
			return value
		}
	}
	return ""
}
