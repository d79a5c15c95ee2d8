package frameworks

import (
	"net/http"

	"github.com/gin-gonic/gin"
)

// MountGin applies idempotent, a result of idemhttp.Middleware, to the routes of router. Call it after adding
// the authentication middleware, and before adding middleware that renders c.Errors.
func MountGin(router gin.IRoutes, idempotent func(http.Handler) http.Handler) {
	router.Use(func(c *gin.Context) {
		outer := c.Writer
		idempotent(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			c.Request = r
			c.Writer = &ginWriter{ResponseWriter: outer, target: w, status: http.StatusOK, size: ginUnwritten}
			defer func() { c.Writer = outer }()
			c.Next()
			// With an unrendered error or an ended context, outer middleware may still choose the status.
			if c.Writer.Status() != http.StatusOK || len(c.Errors) == 0 && r.Context().Err() == nil {
				c.Writer.WriteHeaderNow()
			}
		})).ServeHTTP(outer, c.Request)
		c.Abort() // otherwise Gin would run the handler after a replay or a rejection
	})
}

const ginUnwritten = -1 // the Size of a gin.ResponseWriter before the header is written

// A ginWriter sends a Gin handler's response to target. Like Gin's own writer, it defers the status until
// the first write.
type ginWriter struct {
	gin.ResponseWriter
	target http.ResponseWriter
	status int
	size   int
}

func (w *ginWriter) Status() int                 { return w.status }
func (w *ginWriter) Size() int                   { return w.size }
func (w *ginWriter) Written() bool               { return w.size != ginUnwritten }
func (w *ginWriter) Unwrap() http.ResponseWriter { return w.target }

func (w *ginWriter) WriteHeader(status int) {
	if status > 0 && !w.Written() {
		w.status = status
	}
}

func (w *ginWriter) WriteHeaderNow() {
	if !w.Written() {
		w.size = 0
		w.target.WriteHeader(w.status)
	}
}

func (w *ginWriter) Write(data []byte) (int, error) {
	w.WriteHeaderNow()
	written, err := w.target.Write(data)
	w.size += written
	return written, err
}

func (w *ginWriter) WriteString(text string) (int, error) { return w.Write([]byte(text)) }

func (w *ginWriter) Flush() {
	w.WriteHeaderNow()
	_ = http.NewResponseController(w.target).Flush()
}
