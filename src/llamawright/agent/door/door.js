// Where each request goes. Written for njs 0.7.9, which has no destructuring, `for of` or `?.`.
import crypto from 'crypto';
import fs from 'fs';

// What monitors and browsers ask for. It neither loads a model nor counts as its use.
const LOOKS = /^\/(v1\/)?(health|models|metrics|slots)$|^\/(favicon|api\/)/;
const HEALTH = /^\/(v1\/)?health$/;
const MODELS = /^\/(v1\/)?models$/;
const ONE_MODEL = /^\/v1\/models\/(.+)/;
const PAGES = /^\/(metrics)?$/;
const CHAT = /^\/(v1\/)?chat\/completions$/;
// Inside a JSON string the quotes would be escaped, so this finds only keys.
const MODEL_KEY = /"model"\s*:\s*("(?:[^"\\]|\\.){0,400}")/g;
const MODEL_FIELD = 'name="model"\r\n';
const MOST_HOPS = 4;
const SAMPLES_KEPT = 128;
const LARGEST_SAMPLE = 32768;
const PAUSE_MILLISECONDS = 200;

function isLockedOut(r) {
    const routes = readRoutes();
    if (r.method == 'OPTIONS') {
        return hasBody(r) ? '1' : '';
    }
    const isAtTheDoor = port(r) == routes.port && !ownerOfPort(r, routes);
    const isHealthOfTheDoor = HEALTH.test(r.uri) && !r.args.model;
    const isPublic = isReading(r) && !hasBody(r) && (!isAtTheDoor || isHealthOfTheDoor);
    return isPublic || hasKey(r, routes) ? '' : '1';
}

function enter(r) {
    const routes = readRoutes();
    const owner = ownerOfPort(r, routes);
    const hops = Number(r.headersIn['X-Llamawright-Hops']) || 0;
    r.variables.door_hops = String(hops + 1);
    if (r.method == 'OPTIONS') {
        allowBrowsers(r);
    } else if (hops >= MOST_HOPS) {
        fail(r, 508, 'loop', 'Doors send this model to one another. Correct `door.remotes`.');
    } else if (owner) {
        enterOwnPort(r, routes, owner);
    } else if (port(r) == routes.port) {
        enterTheDoor(r, routes);
    } else {
        fail(r, 503, 'model_unavailable', 'This port is changing hands.');
    }
}

function enterOwnPort(r, routes, server) {
    if (isLook(r) || !hasKey(r, routes)) {
        look(r, routes, server);
    } else {
        admit(r, server);
    }
}

function enterTheDoor(r, routes) {
    if (isReading(r) && !r.args.model && r.uri != '/props' && r.uri != '/slots') {
        answerItself(r, routes);
        return;
    }
    const asked = modelAskedFor(r);
    const route = asked ? routeNamed(routes, asked) : usualRoute(r, routes);
    if (!route) {
        failWithTheNames(r, routes, asked);
    } else if (!isLocal(route)) {
        r.variables.door_model = route.name;
        r.internalRedirect('@wait');  // the keeper finds its address, or wakes it
    } else if (isLook(r)) {
        look(r, routes, route);
    } else {
        admit(r, route);
    }
}

function answerItself(r, routes) {
    const one = ONE_MODEL.exec(r.uri);
    if (HEALTH.test(r.uri)) {
        reply(r, 200, {status: 'ok'});
    } else if (MODELS.test(r.uri)) {
        listModels(r, everyRoute(routes));
    } else if (PAGES.test(r.uri)) {
        r.internalRedirect('@page');
    } else if (!one) {
        fail(r, 404, 'not_found', 'There is no such page. For one of a server, add ?model=NAME.');
    } else if (routeNamed(routes, one[1])) {
        reply(r, 200, describe(routeNamed(routes, one[1]), one[1]));
    } else {
        failWithTheNames(r, routes, one[1]);
    }
}

function admit(r, server) {
    r.variables.door_model = server.name;
    noteUse(server.name);
    if (server.sampled && CHAT.test(r.uri)) {
        keepSample(r, server);
    }
    const holds = holdsOn(server);
    if (holds.includes('') || isUnloaded(server)) {
        r.internalRedirect('@wait');
    } else {
        send(r, server, holds.length ? `127.0.0.1:${holds[0]}` : server.address, null);
    }
}

function look(r, routes, server) {
    aim(r, server, server.address);
    if (!hasKey(r, routes)) {
        r.variables.door_authorization = '';
    }
    r.internalRedirect('@look');
}

// The server did not answer a look.
function unseen(r) {
    const routes = readRoutes();
    const server = routeNamed(routes, r.variables.door_model);
    const willAnswer = server && !server.stopped && (isUnloaded(server) || holdsOn(server).length);
    if (willAnswer && HEALTH.test(r.uri)) {
        reply(r, 200, {status: 'ok'});
    } else if (willAnswer && MODELS.test(r.uri)) {
        listModels(r, [server]);
    } else if (!LOOKS.test(r.uri)) {
        r.internalRedirect('@locked_out');
    } else {
        fail(r, 503, 'model_unavailable', 'The model is not loaded.');
    }
}

function resume(r) {
    goOn(r, r.variables.upstream_http_x_door_model, r.variables.upstream_http_x_door_address);
}

// The keeper is being restarted. Asking in this way uses up none of nginx's ten redirects.
async function waitForTheKeeper(r) {
    const deadline = Date.now() + 1000 * readRoutes().wait;
    while (Date.now() < deadline) {
        const answer = await r.subrequest('/.keeper');
        if (answer.status == 200) {
            goOn(r, answer.headersOut['X-Door-Model'], answer.headersOut['X-Door-Address']);
            return;
        }
        if (answer.headersOut['X-Door-Refusal']) {
            reply(r, answer.status, JSON.parse(answer.responseText));
            return;
        }
        await new Promise(resolve => setTimeout(resolve, PAUSE_MILLISECONDS));
    }
    fail(r, 503, 'model_unavailable', 'The keeper of the door is down. The status task says why.');
}

function goOn(r, name, address) {
    const routes = readRoutes();
    const route = routeNamed(routes, name);
    if (!route) {
        failWithTheNames(r, routes, name);
        return;
    }
    const asked = ownerOfPort(r, routes) ? '' : modelAskedFor(r);
    const knowsThatName = isLocal(route) ? route.names.includes(asked) : asked == route.model;
    const newName = isLocal(route) ? route.name : route.model;
    send(r, route, address, asked && !knowsThatName ? renamedBody(r, asked, newName) : null);
}

function send(r, route, address, newBody) {
    aim(r, route, address);
    r.variables.door_sends = String(Number(r.variables.door_sends) + 1);
    if (newBody) {
        r.variables.door_body = newBody;
    }
    r.internalRedirect(newBody ? '@pass_renamed' : '@pass');
}

function aim(r, route, address) {
    r.variables.door_model = route.name;
    r.variables.door_authorization = route.key ? `Bearer ${route.key}` : '';
    if (isLocal(route)) {
        r.variables.door_host = address;
        r.variables.door_url = `http://${address}${r.variables.request_uri}`;
    } else {
        r.variables.door_host = route.authority;
        r.variables.door_tls_name = route.hostname;
        r.variables.door_url = `${route.scheme}://${address}${pathAt(route, r)}`;
    }
}

function pathAt(remote, r) {
    const path = r.uri.split('/').map(encodeURIComponent).join('/');
    const isOfTheApi = path.startsWith('/v1/');
    const there = isOfTheApi ? remote.base + path.slice(3) : remote.base.replace(/\/v1$/, '') + path;
    const model = `model=${encodeURIComponent(remote.model)}`;
    const query = r.variables.args || '';
    const pairs = query.split('&').map(pair => pair.startsWith('model=') ? model : pair);
    return query ? `${there}?${pairs.join('&')}` : there;
}

function noteTheEnd(r) {
    if (r.variables.door_sends != '0') {
        noteUse(r.variables.door_model);
    }
    return '';
}

// What the request says

function port(r) {
    return Number(r.variables.server_port);
}

function isReading(r) {
    return r.method == 'GET' || r.method == 'HEAD';
}

function isLook(r) {
    return isReading(r) && LOOKS.test(r.uri);
}

function hasBody(r) {
    return Number(r.headersIn['Content-Length']) > 0 || Boolean(r.headersIn['Transfer-Encoding']);
}

function hasKey(r, routes) {
    const accepted = (ownerOfPort(r, routes) || routes).accepted;
    const digests = keysGiven(r).map(key => crypto.createHash('sha256').update(key).digest('hex'));
    const now = Date.now() / 1000;
    const isGiven = key => digests.includes(key.digest) && (!key.until || now < key.until);
    return accepted.length == 0 || accepted.some(isGiven);
}

function keysGiven(r) {
    const words = /^(\w+) +(.*)/.exec(r.headersIn.Authorization || '') || ['', '', ''];
    const scheme = words[1].toLowerCase();
    const keys = [r.headersIn['X-Api-Key'] || '', scheme == 'bearer' ? words[2] : ''];
    // A browser sends its password unasked, so that must open nothing but the pages.
    if (scheme == 'basic' && isReading(r) && PAGES.test(r.uri) && !r.args.model) {
        keys.push(Buffer.from(words[2], 'base64').toString().replace(/^[^:]*:/, ''));
    }
    return keys.filter(Boolean);
}

function modelAskedFor(r) {
    let named = '';
    if (hasBody(r) && r.requestBuffer) {
        named = isForm(r) ? modelInForm(r.requestBuffer) : modelInJson(r.requestText);
    }
    return named || String(r.args.model || '');
}

function isForm(r) {
    return /^multipart\//i.test(r.headersIn['Content-Type'] || '');
}

// Parsing is slow for pictures, and fails beyond a depth of 32, so it only settles a doubt.
function modelInJson(text) {
    const found = text.match(MODEL_KEY) || [];
    if (found.length == 0) {
        return '';
    }
    const whole = found.length > 1 ? parsed(text) : null;
    const model = (whole || parsed(`{${found[0]}}`) || {}).model;
    return typeof model == 'string' ? model : '';
}

function modelInForm(body) {
    const span = spanOfModelField(body);
    return span ? body.slice(span.start, span.end).toString() : '';
}

function spanOfModelField(body) {
    const field = body.indexOf(MODEL_FIELD);
    if (field < 0) {
        return null;
    }
    const start = body.indexOf('\r\n\r\n', field) + 4;
    return {start: start, end: body.indexOf('\r\n', start)};
}

// Nothing else in the body changes, as it would if it were parsed and written again.
function renamedBody(r, asked, name) {
    const body = hasBody(r) ? r.requestBuffer : null;
    if (!body) {
        return null;
    }
    if (isForm(r)) {
        const span = spanOfModelField(body);
        return span && Buffer.concat([body.slice(0, span.start), Buffer.from(name), body.slice(span.end)]);
    }
    const renamed = `"model":${JSON.stringify(name)}`;
    return r.requestText.replace(MODEL_KEY, (pair, value) => parsed(value) == asked ? renamed : pair);
}

function parsed(text) {
    try {
        return JSON.parse(text);
    } catch (error) {
        return null;
    }
}

// What the agent says

function readRoutes() {
    return JSON.parse(fs.readFileSync('routes.json', 'utf8'));
}

function everyRoute(routes) {
    return routes.servers.concat(routes.remotes);
}

function isLocal(route) {
    return 'address' in route;
}

function ownerOfPort(r, routes) {
    return routes.servers.find(server => server.own_port == port(r));
}

function routeNamed(routes, name) {
    const find = wanted => everyRoute(routes).find(route => route.names.includes(wanted));
    return find(name) || find(name.replace(/:latest$/, ''));  // as Ollama's clients add
}

function usualRoute(r, routes) {
    let kind = 'chat';
    if (/\/embeddings?$/.test(r.uri)) {
        kind = 'embedding';
    } else if (/\/rerank(ing)?$/.test(r.uri)) {
        kind = 'reranking';
    }
    return routes.servers.find(server => server.kind == kind) || routes.servers[0];
}

// For each hold, the port of its detour, or '' if requests are to wait.
function holdsOn(server) {
    const holds = fs.readdirSync('held').map(name => name.split('.'));
    return holds.filter(parts => parts[0] == server.name).map(parts => parts[2] || '');
}

function isUnloaded(server) {
    return fs.statSync(server.unloaded_mark, {throwIfNoEntry: false}) !== undefined;
}

// What the door notes

function noteUse(name) {
    if (!name.includes('/')) {
        writeIfPossible(`own/used/${name}`, '');
    }
}

function keepSample(r, server) {
    const body = r.requestBuffer;
    if (body && body.length <= LARGEST_SAMPLE && r.headersIn['User-Agent'] != 'llamawright') {
        const place = Math.floor(Math.random() * SAMPLES_KEPT);
        writeIfPossible(`own/samples/${server.name}.${place}`, body);
    }
}

function writeIfPossible(path, content) {
    try {
        fs.writeFileSync(path, content, {mode: 0o600});
    } catch (error) {
        // A full disk must not cost a request.
    }
}

// What the door answers

function describe(route, name) {
    const model = {id: name, object: 'model', created: 0, owned_by: 'llamawright'};
    if (isLocal(route)) {
        model.kind = route.kind;
        model.loaded = !route.stopped && !isUnloaded(route);
    }
    return model;
}

function listModels(r, listed) {
    const data = [];
    listed.forEach(route => route.names.forEach(name => data.push(describe(route, name))));
    reply(r, 200, {object: 'list', data: data});
}

function failWithTheNames(r, routes, asked) {
    const known = everyRoute(routes).map(route => route.names.join(', ')).join(', ');
    const message = `There is no model ${JSON.stringify(asked)}. The models are: ${known || 'none'}.`;
    fail(r, 404, 'model_not_found', message);
}

function fail(r, status, code, message) {
    const type = status < 500 ? 'invalid_request_error' : 'server_error';
    reply(r, status, {error: {message: message, type: type, param: null, code: code}});
}

function reply(r, status, value) {
    r.headersOut['Content-Type'] = 'application/json';
    r.headersOut['Access-Control-Allow-Origin'] = '*';
    if (status == 503) {
        r.headersOut['Retry-After'] = '10';
    }
    r.return(status, JSON.stringify(value));
}

function allowBrowsers(r) {
    r.headersOut['Access-Control-Allow-Origin'] = '*';
    r.headersOut['Access-Control-Allow-Methods'] = 'GET, POST, DELETE';
    r.headersOut['Access-Control-Allow-Headers'] = r.headersIn['Access-Control-Request-Headers'] || '*';
    r.return(204);
}

export default {enter, isLockedOut, noteTheEnd, resume, unseen, waitForTheKeeper};
