package frameworks

import (
	"bytes"
	"maps"
	"net/http"
	"slices"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/adaptor"
)

// MountFiber applies idempotent, a result of idemhttp.Middleware, to the routes of router. Call it after
// adding the authentication middleware, which passes the account on with c.SetContext.
//
// It replaces adaptor.HTTPMiddleware, which runs the handler only after the middleware has returned.
func MountFiber(router fiber.Router, idempotent func(http.Handler) http.Handler) {
	router.Use(func(c fiber.Ctx) error {
		if fiber.IsMethodSafe(c.Method()) {
			return c.Next() // unbuffered, so that it can stream
		}
		request, err := adaptor.ConvertRequest(c, true)
		if err != nil {
			return err
		}
		outerCtx := c.Context()
		defer c.SetContext(outerCtx)
		writer := &fiberWriter{ctx: c, header: readFiberHeader(c)}
		idempotent(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			runFiberHandlers(c, w, r)
		})).ServeHTTP(writer, request.WithContext(outerCtx))
		return nil
	})
}

type fiberRequestKey struct{}

// FiberRequest returns the request to pass to idemhttp.NotDone, in a handler that follows [MountFiber].
func FiberRequest(c fiber.Ctx) *http.Request {
	return fiber.Locals[*http.Request](c, fiberRequestKey{})
}

// runFiberHandlers runs the remaining handlers of c, and Fiber's error handler, and writes their response to w.
func runFiberHandlers(c fiber.Ctx, w http.ResponseWriter, r *http.Request) {
	c.SetContext(r.Context())
	c.Locals(fiberRequestKey{}, r)
	if offer := r.Header.Get(fiber.HeaderAcceptEncoding); offer != c.Get(fiber.HeaderAcceptEncoding) {
		c.Request().Header.Set(fiber.HeaderAcceptEncoding, offer) // the middleware has restricted it
	}
	if err := c.Next(); err != nil && c.App().ErrorHandler(c, err) != nil {
		c.Status(http.StatusInternalServerError)
	}

	status := c.Response().StatusCode()
	body := bytes.Clone(c.Response().Body())
	if status == http.StatusOK && len(body) == 0 && r.Context().Err() != nil {
		return // the handler timed out without a response, so the key is left in doubt
	}
	// Fields that outer middleware set are left unassigned, so that they are not stored.
	header := readFiberHeader(c)
	maps.DeleteFunc(w.Header(), func(name string, _ []string) bool { return header[name] == nil })
	for name, values := range header {
		if !slices.Equal(w.Header()[name], values) {
			w.Header()[name] = values
		}
	}
	w.WriteHeader(status)
	_, _ = w.Write(body)
}

func readFiberHeader(c fiber.Ctx) http.Header {
	header := http.Header{}
	for name, value := range c.Response().Header.All() {
		header.Add(string(name), string(value))
	}
	return header
}

// A fiberWriter is a http.ResponseWriter that replaces the response of ctx. WriteHeader must precede Write.
type fiberWriter struct {
	ctx    fiber.Ctx
	header http.Header
}

func (w *fiberWriter) Header() http.Header            { return w.header }
func (w *fiberWriter) Write(data []byte) (int, error) { return w.ctx.Write(data) }

func (w *fiberWriter) WriteHeader(status int) {
	response := w.ctx.Response()
	for name := range readFiberHeader(w.ctx) {
		response.Header.Del(name)
	}
	response.ResetBody()
	response.SetStatusCode(status)
	for name, values := range w.header {
		for _, value := range values {
			response.Header.Add(name, value)
		}
	}
}
