package api

import (
	"net/http"
	"strings"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/source/request"
	"github.com/minilet/minilet/agent/internal/store"
)

const maxWarningBytes = 1024

func (k *kind) keyOf(r *http.Request) store.Key {
	return store.Key{Kind: k.Kind.Kind, Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}
}

// serveWrite serves POST, PUT and PATCH.
func (k *kind) serveWrite(w http.ResponseWriter, r *http.Request) error {
	view, err := viewOf(r)
	if err != nil {
		return err
	}
	e, err := readEdit(r, k.groupResource(), k.form())
	if err != nil {
		return err
	}
	result, err := k.write(r, e)
	if warn(w, e, result); err != nil {
		return err
	}
	code := http.StatusOK
	if result.Created {
		code = http.StatusCreated
	}
	respond(w, code, k.present(view, result.Object))
	return nil
}

func (k *kind) write(r *http.Request, e *edit) (request.Result, error) {
	if r.Method != http.MethodPost {
		options := e.requestOptions()
		options.MayCreate = k.Declarable() && (options.MayCreate || r.Method == http.MethodPut && k.CreatedByUpdate)
		if r.Method == http.MethodPut { // a bad body is at fault even if the object is missing
			if _, err := e.result(nil); err != nil {
				return request.Result{}, err
			}
		}
		return k.requests.Update(r.Context(), k.keyOf(r), k.resultOf(e), options)
	}
	object, err := k.resultOf(e)(nil)
	if err != nil {
		return request.Result{}, err
	}
	return k.requests.Create(r.Context(), object, e.requestOptions())
}

// warn sends what field validation and admission have to say as Warning headers, which kubectl and Helm print.
func warn(w http.ResponseWriter, e *edit, result request.Result) {
	const miscellaneousPersistent = 299
	var texts []string
	for _, flaw := range e.flaws[:min(len(e.flaws), kinds.MaxProblems)] {
		texts = append(texts, flaw.Error())
	}
	for _, warning := range result.Warnings {
		texts = append(texts, warning.Field+": "+kinds.Message(warning))
	}
	for _, text := range texts {
		text = printable(strings.ToValidUTF8(text[:min(len(text), maxWarningBytes)], ""))
		if header, err := utilnet.NewWarningHeader(miscellaneousPersistent, "-", text); err == nil {
			w.Header().Add("Warning", header)
		}
	}
}
