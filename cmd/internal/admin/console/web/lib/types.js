// What the pages share, and the parts of the API's answers that they use.

/**
 * @typedef {object} View
 * @property {HTMLElement} root
 * @property {AbortSignal} signal Aborted when the page is left.
 * @property {Caller} caller
 * @property {string} name The group or table in the address, or "".
 * @property {URLSearchParams} query
 */

/**
 * @typedef {object} Caller
 * @property {string} name
 * @property {"password" | "oidc" | "certificate"} [kind] Of its Kafka credentials.
 * @property {"read" | "admin" | "acls"} role
 * @property {string[] | null} topics
 * @property {boolean} [whole_proxy]
 */

/**
 * @typedef {object} Status
 * @property {string} version
 * @property {string} started
 * @property {boolean} ready
 * @property {string} [reason]
 * @property {{error?: string} | null} last_reload
 * @property {{node_id: number, address: string}[]} brokers
 * @property {{policies_differ: boolean, proxies: {id: string, address: string, self: boolean, fingerprint: string}[]}} control
 * @property {{name: string, owner?: string, error?: string, stopped?: boolean}[]} jobs
 */

/**
 * @typedef {{client_id: string, address: string, principal: string, connections: number, requests: number,
 *   request_bytes: number, reply_bytes: number}} Client
 */

/**
 * @typedef {{topic: string, partition: number, holder: string, generation: number, state: string, principal: string,
 *   address: string, client_id: string, transactional_id?: string, waiters: string[], locked_out: string[]}} Lease
 */

/** @typedef {{topic: string, partitions: number, scope: string, mode: string, enforce: boolean, claim_topic?: string}} LeasedTopic */

/** @typedef {{group: string, type?: string, protocol?: string, state: string, paused: boolean, members: number, topics: string[]}} GroupSummary */

/** @typedef {{topic: string, partition: number, current_offset: number | null, log_end_offset: number, lag: number | null, member?: string}} Place */

/**
 * @typedef {object} Group
 * @property {string} group
 * @property {string} [type]
 * @property {string} [protocol]
 * @property {string} state
 * @property {boolean} paused
 * @property {{member_id: string, client_id: string, host?: string, role?: string, assignment: Record<string, number[]>}[]} members
 * @property {Place[]} partitions
 * @property {{message: string}[]} warnings
 * @property {string} [problem]
 * @property {number} [backlog] This and the rest are a queue's.
 * @property {number} [in_flight]
 * @property {number} [retrying]
 * @property {number} [dead_letters]
 * @property {number} [oldest_age]
 */

/** @typedef {{topic: string, partition: number, previous_offset: number | null, new_offset: number}} Move */

/**
 * @typedef {{key: string | null, key_encoding?: string, value: unknown, encoding?: string,
 *   headers?: Record<string, string | null>, binary_headers?: Record<string, string>}} Content
 */

/** @typedef {Content & {partition: number, offset: number, timestamp: string}} Row */

/** @typedef {Row & {id: string, topic: string, attempt: number, reason?: string}} Letter */

/**
 * @typedef {{name: string, kind?: string, source?: string, state: string, reason?: string, rows?: number, memory_bytes?: number,
 *   restricted?: boolean, storage?: string, indexes?: {expression: string, state: string, bytes: number}[]}} Table
 */

/** @typedef {{access: string, index?: string, sorts: boolean, summary: string}} Plan */

/**
 * @typedef {{name: string, source: string, errors_topic: string, lag: number, unmatched: number, discarded: number, ignored: number, rolled_back: number,
 *   rules: {name: string, destination: string, routed: number}[], last_error: {at: string, message: string} | null, error?: string,
 *   partitions: {partition: number, lag: number, owner: string, error?: string}[]}} Route
 */

/**
 * @typedef {{result: number | null, hits: string[], verdict?: string, reason?: string, rule?: string,
 *   destinations?: Record<string, unknown>[], record: Content}} Evaluation
 */

export {};
