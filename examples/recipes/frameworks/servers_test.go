package frameworks

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	chimiddleware "github.com/go-chi/chi/v5/middleware"
	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/adaptor"
	"github.com/gofiber/fiber/v3/middleware/compress"
	echo4 "github.com/labstack/echo/v4"
	echo4middleware "github.com/labstack/echo/v4/middleware"
	echo5 "github.com/labstack/echo/v5"
	echo5middleware "github.com/labstack/echo/v5/middleware"

	"github.com/idem/idem/internal/testsupport/assert"
)

// Each function in this file starts a server for one framework and returns its URL. Every server has outer
// middleware that authenticates and sets Request-Id, and a route that calls payments.charge and reports its
// error in the framework's usual way. If isNaive, the middleware is mounted with a generic adapter instead of
// the recipe.

type accountKey struct{}

func withAccount(ctx context.Context) context.Context {
	return context.WithValue(ctx, accountKey{}, "ann")
}

func readAccount(r *http.Request) string {
	account, _ := r.Context().Value(accountKey{}).(string)
	return account
}

func authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(requestIDHeader, r.Header.Get(requestIDHeader))
		next.ServeHTTP(w, r.WithContext(withAccount(r.Context())))
	})
}

func startServer(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func (p *payments) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	receipt, err := p.charge(r, r.PathValue("card"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusPaymentRequired)
	} else if receipt != "" {
		w.WriteHeader(http.StatusCreated)
		_, _ = w.Write([]byte(receipt))
	}
}

func startServeMux(t *testing.T, p *payments, _ bool) string {
	mux := http.NewServeMux()
	mux.Handle("POST /charges/{card}", p)
	return startServer(t, MountServeMux(mux, authenticate, p.idempotent))
}

func startChi(t *testing.T, p *payments, _ bool) string {
	router := chi.NewRouter()
	router.Use(chimiddleware.Logger, chimiddleware.Compress(5))
	MountChi(router, authenticate, p.idempotent)
	router.Post("/charges/{card}", p.ServeHTTP)
	return startServer(t, router)
}

func startEcho4(t *testing.T, p *payments, isNaive bool) string {
	e := echo4.New()
	e.Use(echo4.WrapMiddleware(authenticate), echo4middleware.Gzip())
	if isNaive {
		e.Use(echo4.WrapMiddleware(p.idempotent))
	} else {
		MountEcho4(e, p.idempotent)
	}
	e.POST("/charges/:card", func(c echo4.Context) error {
		receipt, err := p.charge(c.Request(), c.Param("card"))
		if err != nil {
			return echo4.NewHTTPError(http.StatusPaymentRequired, err.Error())
		}
		if receipt == "" {
			return c.NoContent(http.StatusOK)
		}
		return c.String(http.StatusCreated, receipt)
	})
	return startServer(t, e)
}

func startEcho5(t *testing.T, p *payments, isNaive bool) string {
	e := echo5.New()
	e.Use(echo5.WrapMiddleware(authenticate), echo5middleware.Gzip())
	if isNaive {
		e.Use(echo5.WrapMiddleware(p.idempotent))
	} else {
		MountEcho5(e, p.idempotent)
	}
	e.POST("/charges/:card", func(c *echo5.Context) error {
		receipt, err := p.charge(c.Request(), c.Param("card"))
		if err != nil {
			return echo5.NewHTTPError(http.StatusPaymentRequired, err.Error())
		}
		if receipt == "" {
			return c.NoContent(http.StatusOK)
		}
		return c.String(http.StatusCreated, receipt)
	})
	return startServer(t, e)
}

func newGinEngine() *gin.Engine {
	gin.SetMode(gin.TestMode)
	engine := gin.New()
	engine.Use(func(c *gin.Context) {
		c.Header(requestIDHeader, c.GetHeader(requestIDHeader))
		c.Request = c.Request.WithContext(withAccount(c.Request.Context()))
	})
	return engine
}

func renderGinErrors(c *gin.Context) {
	c.Next()
	if len(c.Errors) > 0 {
		c.JSON(http.StatusPaymentRequired, c.Errors.Errors())
	}
}

func (p *payments) serveGin(c *gin.Context) {
	receipt, err := p.charge(c.Request, c.Param("card"))
	if err != nil {
		_ = c.Error(err)
	} else if receipt != "" {
		c.String(http.StatusCreated, receipt)
	}
}

func startGin(t *testing.T, p *payments, isNaive bool) string {
	engine := newGinEngine()
	if isNaive {
		engine.Use(func(c *gin.Context) {
			p.idempotent(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				c.Request = r
				c.Next()
			})).ServeHTTP(c.Writer, c.Request)
			c.Abort()
		})
	} else {
		MountGin(engine, p.idempotent)
	}
	engine.POST("/charges/:card", renderGinErrors, p.serveGin)
	return startServer(t, engine)
}

// startGinWithOuterRenderer uses the recipe, but renders errors outside the middleware.
func startGinWithOuterRenderer(t *testing.T, p *payments, _ bool) string {
	engine := newGinEngine()
	engine.Use(renderGinErrors)
	MountGin(engine, p.idempotent)
	engine.POST("/charges/:card", p.serveGin)
	return startServer(t, engine)
}

// startGinWithStaticAdapter wraps one handler at startup, and passes Gin's context to it in the request's.
func startGinWithStaticAdapter(t *testing.T, p *payments, _ bool) string {
	type ginContextKey struct{}
	wrapped := p.idempotent(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		r.Context().Value(ginContextKey{}).(*gin.Context).Next()
	}))
	engine := newGinEngine()
	engine.Use(renderGinErrors, func(c *gin.Context) {
		wrapped.ServeHTTP(c.Writer, c.Request.WithContext(context.WithValue(c.Request.Context(), ginContextKey{}, c)))
		c.Abort()
	})
	engine.POST("/charges/:card", p.serveGin)
	return startServer(t, engine)
}

func startFiber(t *testing.T, p *payments, isNaive bool) string {
	app := fiber.New()
	app.Use(compress.New(), func(c fiber.Ctx) error {
		c.Set(requestIDHeader, c.Get(requestIDHeader))
		c.SetContext(withAccount(c.Context()))
		c.Locals(accountKey{}, "ann") // adaptor.HTTPMiddleware exposes only the locals
		return c.Next()
	})
	if isNaive {
		app.Use(adaptor.HTTPMiddleware(p.idempotent))
	} else {
		MountFiber(app, p.idempotent)
	}
	app.Post("/charges/:card", func(c fiber.Ctx) error {
		receipt, err := p.charge(cmp.Or(FiberRequest(c), new(http.Request)), c.Params("card"))
		if err != nil {
			return fiber.NewError(http.StatusPaymentRequired, err.Error())
		}
		if receipt == "" {
			return nil
		}
		return c.Status(http.StatusCreated).SendString(receipt)
	})

	listener := assert.Must(net.Listen("tcp", "127.0.0.1:0"))
	serveError := make(chan error)
	go func() { serveError <- app.Listener(listener, fiber.ListenConfig{DisableStartupMessage: true}) }()
	t.Cleanup(func() { assert.NoError(t, errors.Join(app.Shutdown(), <-serveError)) })
	return "http://" + listener.Addr().String()
}
