//go:build xslt

// Package libxml2 is the XPath that tests compare with. A test file cannot use
// cgo, and libxslt makes libxml2 rank text nodes wrongly, so it has a package.
package libxml2

/*
#cgo pkg-config: libxml-2.0
#include <stdlib.h>
#include <libxml/parser.h>
#include <libxml/xpathInternals.h>

static void ignore(void *unused, const char *format, ...) {}

static xmlChar *evaluate(xmlXPathContextPtr context, const char *path) {
	xmlSetGenericErrorFunc(NULL, ignore);
	context->node = (xmlNodePtr)context->doc;
	xmlXPathObjectPtr result = xmlXPathEval(BAD_CAST path, context);
	xmlChar *text = result ? xmlXPathCastToString(result) : NULL;
	xmlXPathFreeObject(result);
	return text;
}

static void release(xmlChar *text) { xmlFree(text); }
*/
import "C"

import (
	"errors"
	"unsafe"
)

// Evaluate gives the string value of a path's result.
func Evaluate(path, document string, namespaces map[string]string) (string, error) {
	var copies []*C.char
	defer func() {
		for _, text := range copies {
			C.free(unsafe.Pointer(text))
		}
	}()
	inC := func(text string) *C.char {
		copies = append(copies, C.CString(text))
		return copies[len(copies)-1]
	}
	tree := C.xmlReadMemory(inC(document), C.int(len(document)), nil, nil, C.XML_PARSE_NONET|C.XML_PARSE_NOCDATA)
	if tree == nil {
		return "", errors.New("libxml2 refuses the document")
	}
	defer C.xmlFreeDoc(tree)
	context := C.xmlXPathNewContext(tree)
	defer C.xmlXPathFreeContext(context)
	for prefix, uri := range namespaces {
		C.xmlXPathRegisterNs(context, (*C.xmlChar)(unsafe.Pointer(inC(prefix))), (*C.xmlChar)(unsafe.Pointer(inC(uri))))
	}
	text := C.evaluate(context, inC(path))
	if text == nil {
		return "", errors.New("libxml2 refuses the path")
	}
	defer C.release(text)
	return C.GoString((*C.char)(unsafe.Pointer(text))), nil
}
