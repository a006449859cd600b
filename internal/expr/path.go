package expr

import (
	"hash/crc32"
	"strconv"
	"strings"
	"unique"

	"penstock/internal/rawjson"
)

// pathSlots is how many results of paths a Record remembers.
const pathSlots = 32

// path leads from the top of a value to one value in it.
type path []step

// step is an object's member or, if isIndex, an array's element.
type step struct {
	name    string
	index   int
	isIndex bool
}

// build gives equal paths of all expressions the same slot of a Record.
func (p path) build() valuer {
	text := p.String()
	identity, slot := unique.Make(text), crc32.ChecksumIEEE([]byte(text))
	return func(r *Record) Value {
		found := &r.found[slot%pathSlots]
		if found.path != identity || found.generation != r.generation {
			if r.Abandoned() {
				return Value{}
			}
			found.path, found.generation, found.value = identity, r.generation, fromRaw(p.find(r))
		}
		if !r.work(stepWork + len(found.value.text)) {
			return Value{}
		}
		return found.value
	}
}

func (p path) find(r *Record) (raw string) {
	switch top := &r.json; {
	case !p[0].isIndex:
		r.work(len(top.Text()) / 8) // for passing over the names of the other members
		raw = top.Member(p[0].name)
	case top.Valid():
		r.work(len(top.Text()))
		raw = p[0].take(rawjson.Trim(top.Text()))
	}
	for _, s := range p[1:] {
		r.work(len(raw))
		raw = s.take(raw)
	}
	return raw
}

// take finds the first member of the name, so that it can stop there.
func (s step) take(from string) string {
	if s.isIndex {
		index := 0
		for element := range rawjson.Elements(from) {
			if index == s.index {
				return element
			}
			index++
		}
		return ""
	}
	for name, value := range rawjson.Members(from) {
		if name == s.name {
			return value
		}
	}
	return ""
}

func (p path) String() string {
	var out strings.Builder
	for i, s := range p {
		if i == 0 || !s.isIndex {
			out.WriteByte('/')
		}
		if s.isIndex {
			out.WriteString("[" + strconv.Itoa(s.index) + "]")
		} else {
			out.WriteString(quoteName(s.name))
		}
	}
	return out.String()
}

func quoteName(name string) string {
	if name != "" && strings.TrimLeftFunc(name, isNameRune) == "" {
		return name
	}
	return quote(name, `"`)
}

func quote(text, mark string) string { return mark + strings.ReplaceAll(text, mark, mark+mark) + mark }
