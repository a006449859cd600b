//go:build xslt

package xslt

/*
#cgo pkg-config: libxslt
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <libxml/parser.h>
#include <libxslt/documents.h>
#include <libxslt/security.h>
#include <libxslt/transform.h>
#include <libxslt/variables.h>
#include <libxslt/xsltutils.h>

enum { messageBytes = 512, maxOperations = 20000000, maxTemplateDepth = 250 };

// Each call stays on its thread, so its messages can be kept there.
static __thread char messages[messageBytes];

static void note(void *unused, const char *format, ...) {
	size_t used = strlen(messages);
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(messages + used, messageBytes - used, format, arguments);
	va_end(arguments);
}

static xmlParserInputPtr loadNoEntity(const char *url, const char *id, xmlParserCtxtPtr context) { return NULL; }

static xsltSecurityPrefsPtr sealed;

static void prepare(void) {
	xmlInitParser();
	xsltInit();
	xmlSetExternalEntityLoader(loadNoEntity);
	xsltSetGenericErrorFunc(NULL, note);
	sealed = xsltNewSecurityPrefs();
	for (int option = XSLT_SECPREF_READ_FILE; option <= XSLT_SECPREF_WRITE_NETWORK; option++) {
		xsltSetSecurityPrefs(sealed, option, xsltSecurityForbid);
	}
	xsltSetDefaultSecurityPrefs(sealed);
}

static void takeNotes(void) {
	messages[0] = 0;
	xmlSetGenericErrorFunc(NULL, note);
}

static xmlDocPtr parse(const char *text, int size) {
	takeNotes();
	return xmlReadMemory(text, size, "record", NULL, XML_PARSE_NONET | XML_PARSE_NOCDATA);
}

static xsltStylesheetPtr compile(const char *text, int size, char *why) {
	xmlDocPtr document = parse(text, size);
	xsltStylesheetPtr sheet = document ? xsltParseStylesheetDoc(document) : NULL;
	if (!sheet) xmlFreeDoc(document);
	memcpy(why, messages, messageBytes);
	return sheet;
}

// begin gives the context of one transformation, or NULL.
static xsltTransformContextPtr begin(xsltStylesheetPtr sheet, const char *text, int size, xmlDocPtr *document, char *why) {
	*document = parse(text, size);
	xsltTransformContextPtr context = *document ? xsltNewTransformContext(sheet, *document) : NULL;
	if (context) {
		context->opLimit = context->xpathCtxt->opLimit = maxOperations;
		context->maxTemplateDepth = maxTemplateDepth;
		xsltSetCtxtSecurityPrefs(sealed, context);
	}
	memcpy(why, messages, messageBytes);
	return context;
}

// interrupt is for another thread. libxslt has no call for that, but reads this limit at each step.
static void interrupt(xsltTransformContextPtr context) {
	__atomic_store_n(&context->opLimit, 1, __ATOMIC_RELAXED);
}

// transform gives the size of *out, or -1.
static int transform(xsltStylesheetPtr sheet, xsltTransformContextPtr context, xmlDocPtr document, const char **parameters, xmlChar **out, char *why) {
	int length = -1;
	takeNotes();
	// Quoted, a parameter is a string and never an XPath.
	xmlDocPtr result = xsltQuoteUserParams(context, parameters) ? NULL : xsltApplyStylesheetUser(sheet, document, NULL, NULL, NULL, context);
	if (!result || context->state != XSLT_STATE_OK || xsltSaveResultToString(out, &length, result, sheet)) length = -1;
	xmlFreeDoc(result);
	memcpy(why, messages, messageBytes);
	return length;
}

static void release(xmlChar *out) { xmlFree(out); }
*/
import "C"

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"unsafe"
)

// libxslt keeps its settings for the whole process.
var prepare = sync.OnceFunc(func() { C.prepare() })

// Stylesheet is compiled once, and may transform several documents at a time.
type Stylesheet struct{ compiled C.xsltStylesheetPtr }

type messages [C.messageBytes]C.char

func (m *messages) String() string { return strings.Join(strings.Fields(C.GoString(&m[0])), " ") }

func pointTo(text []byte) *C.char { return (*C.char)(unsafe.Pointer(unsafe.SliceData(text))) }

// Compile reads a stylesheet, which cannot include or import another.
func Compile(text []byte) (*Stylesheet, error) {
	prepare()
	var why messages
	compiled := C.compile(pointTo(text), C.int(len(text)), &why[0])
	if compiled == nil {
		return nil, fmt.Errorf("it is not an XSLT 1.0 stylesheet that stands alone: %s", &why)
	}
	return &Stylesheet{compiled}, nil
}

// Transform takes parameters as names and values in turn. It stops when ctx ends,
// or after a count of its own steps.
func (s *Stylesheet) Transform(ctx context.Context, text []byte, parameters []string) ([]byte, error) {
	list := make([]*C.char, len(parameters)+1)
	for i, parameter := range parameters {
		list[i] = C.CString(parameter)
		defer C.free(unsafe.Pointer(list[i]))
	}
	var why messages
	var document C.xmlDocPtr
	run := C.begin(s.compiled, pointTo(text), C.int(len(text)), &document, &why[0])
	defer C.xmlFreeDoc(document)
	if run == nil {
		return nil, fmt.Errorf("it is not XML: %s", &why)
	}
	defer C.xsltFreeTransformContext(run)
	interrupted := make(chan struct{})
	forget := context.AfterFunc(ctx, func() {
		C.interrupt(run)
		close(interrupted)
	})
	var out *C.xmlChar
	size := C.transform(s.compiled, run, document, &list[0], &out, &why[0])
	if !forget() {
		<-interrupted
	}
	defer C.release(out)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	} else if size < 0 {
		return nil, fmt.Errorf("the stylesheet failed: %s", &why)
	}
	return C.GoBytes(unsafe.Pointer(out), size), nil
}

// Close frees the stylesheet, which must no longer be in use.
func (s *Stylesheet) Close() error {
	C.xsltFreeStylesheet(s.compiled)
	return nil
}
