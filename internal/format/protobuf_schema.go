package format

import (
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile/options"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

const rootFile = "penstock-root.proto"

// protobufLinker builds a schema's files. A registry's readers take much that a
// compiler refuses, such as unknown options and missing imports, so it parses
// without a compiler's checks, and links only what decides how bytes are read.
type protobufLinker struct {
	// sources has the text of each file that has not been begun.
	sources map[string]string
	files   protoregistry.Files
	// implied has the entry types of fields that are spelled map<K, V>.
	implied map[protoreflect.FullName]bool
}

// linkProtobuf gives the file that a record's message indexes count in.
func linkProtobuf(text string, references []reference) (file protoreflect.FileDescriptor, implied map[protoreflect.FullName]bool, err error) {
	l := protobufLinker{sources: confluentFiles(), implied: map[protoreflect.FullName]bool{}}
	for _, other := range references {
		l.sources[other.name] = other.text
	}
	l.sources[rootFile] = text
	if file, err = l.load(rootFile); err != nil {
		return nil, nil, err
	}
	// A file that only passes on another's types stands for that one.
	if imports := file.Imports(); file.Messages().Len() == 0 && imports.Len() == 1 && imports.Get(0).IsPublic {
		file = imports.Get(0).FileDescriptor
	}
	if file.Messages().Len() == 0 {
		return nil, nil, errors.New("it has no message")
	}
	return file, l.implied, nil
}

// load gives nil for a file that is neither a reference nor built in, or that imports itself.
func (l *protobufLinker) load(name string) (file protoreflect.FileDescriptor, err error) {
	if file, err := l.files.FindFileByPath(name); err == nil {
		return file, nil
	}
	if text, found := l.sources[name]; found {
		delete(l.sources, name)
		file, err = l.link(name, text)
	} else {
		file = googleFile(name)
	}
	if file == nil || err != nil {
		return nil, err
	}
	return file, l.files.RegisterFile(file)
}

func (l *protobufLinker) link(name, text string) (protoreflect.FileDescriptor, error) {
	file, err := l.parse(name, text)
	if err != nil {
		return nil, err
	}
	imports, public := file.GetDependency(), file.GetPublicDependency()
	file.Name, file.Dependency, file.PublicDependency, file.WeakDependency, file.OptionDependency = &name, nil, nil, nil, nil
	file.Service, file.Extension = nil, nil
	eachMessage(protoreflect.FullName(file.GetPackage()), file.GetMessageType(), func(_ protoreflect.FullName, message *descriptorpb.DescriptorProto) {
		message.Extension = nil
	})
	var missing []string
	for at, imported := range imports {
		switch found, err := l.load(imported); {
		case err != nil:
			return nil, err
		case found == nil:
			missing = append(missing, imported)
		case !slices.Contains(file.GetDependency(), imported):
			if slices.Contains(public, int32(at)) {
				file.PublicDependency = append(file.PublicDependency, int32(len(file.GetDependency())))
			}
			file.Dependency = append(file.Dependency, imported)
		}
	}
	linked, err := protodesc.NewFile(file, &l.files)
	if err != nil && len(missing) > 0 {
		return nil, fmt.Errorf("%w; the registry has no reference for the import of %s", err, strings.Join(missing, ", "))
	} else if err == nil && linked.Syntax() == protoreflect.Editions {
		// A message's encoding is heeded only in a field that is known beforehand to hold one.
		return protodesc.NewFile(protodesc.ToFileDescriptorProto(linked), &l.files)
	}
	return linked, err
}

// parse takes a file's text, or its descriptor in base64 as some clients register it.
func (l *protobufLinker) parse(name, text string) (*descriptorpb.FileDescriptorProto, error) {
	if encoded, err := base64.StdEncoding.DecodeString(text); err == nil {
		file := new(descriptorpb.FileDescriptorProto)
		return file, proto.Unmarshal(encoded, file)
	}
	problems := reporter.NewHandler(nil)
	tree, err := parser.Parse(name, strings.NewReader(asEdition2023(text)), problems)
	if err != nil {
		return nil, err
	}
	parsed, err := parser.ResultFromAST(tree, false, problems)
	if err != nil {
		return nil, err
	}
	file := parsed.FileDescriptorProto()
	// Until options are interpreted, only the entries that the parser has made are marked.
	eachMessage(protoreflect.FullName(file.GetPackage()), file.GetMessageType(), func(name protoreflect.FullName, message *descriptorpb.DescriptorProto) {
		if message.GetOptions().GetMapEntry() {
			l.implied[name] = true
		}
	})
	dropNeedlessOptions(file.ProtoReflect())
	_, err = options.InterpretUnlinkedOptions(parsed)
	return file, err
}

// dropNeedlessOptions clears, throughout a descriptor, the options that have no bearing on reading.
func dropNeedlessOptions(part protoreflect.Message) {
	needed := []string{"map_entry", "allow_alias", "features", "field_presence", "enum_type", "message_encoding", "utf8_validation"}
	for field, value := range part.Range {
		if field.Message() == nil {
			continue
		} else if !field.IsList() {
			dropNeedlessOptions(value.Message())
			continue
		}
		list, kept := value.List(), 0
		for i := range list.Len() {
			option, isOption := list.Get(i).Message().Interface().(*descriptorpb.UninterpretedOption)
			if !isOption {
				dropNeedlessOptions(list.Get(i).Message())
			} else if slices.ContainsFunc(option.GetName(), func(name *descriptorpb.UninterpretedOption_NamePart) bool {
				return name.GetIsExtension() || !slices.Contains(needed, name.GetNamePart())
			}) {
				continue
			}
			list.Set(kept, list.Get(i))
			kept++
		}
		list.Truncate(kept)
	}
}

func eachMessage(scope protoreflect.FullName, messages []*descriptorpb.DescriptorProto, visit func(protoreflect.FullName, *descriptorpb.DescriptorProto)) {
	for _, message := range messages {
		name := scope.Append(protoreflect.Name(message.GetName()))
		visit(name, message)
		eachMessage(name, message.GetNestedType(), visit)
	}
}

// edition2024 finds what that edition adds to the grammar. It also finds comments
// and strings, so that nothing is found within them.
var edition2024 = regexp.MustCompile(`(?s)(//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')` +
	`|\bedition\s*=\s*["']2024["']|\b(import\s+)option\b|\b(?:export|local)(\s+(?:message|enum)\s+\w+\s*\{)`)

// asEdition2023 respells edition 2024, which the parser does not know and whose bytes are the same.
func asEdition2023(text string) string {
	return edition2024.ReplaceAllStringFunc(text, func(found string) string {
		if strings.HasPrefix(found, "edition") {
			return strings.Replace(found, "2024", "2023", 1)
		}
		return edition2024.ReplaceAllString(found, "$1$2$3")
	})
}
