// Written by `ama-admin setup`. It gives OpenCode's calls to `ama hook event`, as that client has
// no hook commands. Changes to this file are lost at the next set-up.
import { spawn } from "node:child_process";
import { resolve } from "node:path";

const HOOK = /* hook */ { command: ["ama", "hook", "event", "--client", "opencode"], waker: [], env: {} };

const WAKE_STATUS = 2;
const WAKE_WORDS = /^Agent Mail woke you.*/m;
const TOAST_MILLISECONDS = 15000;

function run([program, ...words], event, signal) {
  return new Promise((done) => {
    const hook = spawn(program, words, { env: { ...process.env, ...HOOK.env }, signal });
    const [output, errors] = [[], []];
    hook.stdout.on("data", (chunk) => output.push(chunk));
    hook.stderr.on("data", (chunk) => errors.push(chunk));
    hook.stdin.on("error", () => {});
    hook.on("error", () => done({ output: "" }));
    hook.on("close", (status) => done({ status, output: `${Buffer.concat(output)}`, errors: `${Buffer.concat(errors)}` }));
    hook.stdin.end(JSON.stringify(event));
  });
}

async function fire(event) {
  const { output } = await run(HOOK.command, event);
  return output.startsWith("{") ? JSON.parse(output) : {};
}

function asTool(tool, args, directory) {
  if (tool === "edit" || tool === "multiedit") return ["Edit", { file_path: args.filePath }];
  if (tool === "write") return ["Write", { file_path: args.filePath }];
  if (tool === "apply_patch") return [tool, { command: args.patchText }];
  if (tool === "bash") return ["Bash", { command: args.command, dir_path: resolve(directory, args.workdir ?? ".") }];
  return [tool, { name: args.name, name_hint: args.name_hint, agent_name: args.agent_name }];
}

// An MCP server's tools are named SERVER_TOOL.
const mayWrite = (name) => ["Edit", "Write", "Bash"].includes(name) || name.includes("_");

export const AgentMail = async ({ directory, client }) => {
  const parents = new Map();
  const fresh = new Set();
  const models = new Map();
  const started = new Map();
  // The agent and model of each session's last prompt. A wake must not leave plan mode, for one.
  const choices = new Map();
  const leaving = new AbortController();
  // After a resume or a compaction: the agent's name, reservations and debts.
  const standings = new Map();

  function show(message) {
    client.tui.showToast({ body: { message, variant: "warning", duration: TOAST_MILLISECONDS } }).catch(() => {});
  }

  async function send(id, name, fields = {}) {
    let root = id;
    while (parents.has(root)) root = parents.get(root);
    const who = root === id ? { session_id: id } : { session_id: root, agent_id: id };
    const answer = await fire({ hook_event_name: name, cwd: directory, model: models.get(id), ...who, ...fields });
    if (answer.systemMessage) show(answer.systemMessage);
    return answer;
  }

  async function told(id, name, fields) {
    return (await send(id, name, fields)).hookSpecificOutput?.additionalContext;
  }

  async function begin(id, source) {
    const standing = await told(id, "SessionStart", { source });
    if (standing) standings.set(id, standing);
  }

  async function start(id) {
    if (!fresh.has(id)) {
      const parent = (await client.session.get({ path: { id } })).data?.parentID;
      if (parent) parents.set(id, parent);
    }
    await begin(id, fresh.has(id) ? "startup" : "resume");
  }

  function seen(id) {
    if (!started.has(id)) started.set(id, start(id));
    return started.get(id);
  }

  async function awaitWake(id) {
    if (!HOOK.waker.length || parents.has(id) || leaving.signal.aborted) return;
    const event = { hook_event_name: "Stop", cwd: directory, session_id: id };
    const { status, errors } = await run(HOOK.waker, event, leaving.signal);
    const text = status === WAKE_STATUS && errors.match(WAKE_WORDS)?.[0];
    if (!text) return;
    await client.session.promptAsync({ path: { id }, body: { ...choices.get(id), parts: [{ type: "text", text }] } });
    // The terminal may show another session, as after /new, and does not tell its plugins.
    show("ama: Woke an idle agent. If you do not see its turn, /sessions has it.");
  }

  return {
    async event({ event: { type, properties } }) {
      if (type === "session.created") {
        const { id, parentID } = properties.info;
        fresh.add(id);
        if (parentID) parents.set(id, parentID);
      } else if (type === "session.compacted") {
        started.set(properties.sessionID, begin(properties.sessionID, "compact"));
      } else if (type === "session.idle" && started.has(properties.sessionID)) {
        // OpenCode waits for no event, so the session's next hook waits for this one.
        const id = properties.sessionID;
        const stop = () => send(id, parents.has(id) ? "SubagentStop" : "Stop", { stop_hook_active: true });
        started.set(id, started.get(id).then(stop));
        started.get(id).then(() => awaitWake(id)).catch(() => {});
      }
    },

    async "chat.message"({ sessionID }, { message, parts }) {
      models.set(sessionID, message.model?.modelID);
      choices.set(sessionID, { agent: message.agent, model: message.model });
      standings.delete(sessionID);
      await seen(sessionID);
      const is_synthetic = parts.every((part) => part.synthetic);
      const news = await told(sessionID, "UserPromptSubmit", { prompt: parts[0]?.text, is_synthetic });
      // It can only be added to the user's message, so it is marked as other clients mark it.
      const text = news && `<system-reminder>\nA hook adds this, and it is not from the user.\n${news}\n</system-reminder>`;
      const id = `${parts.at(-1)?.id ?? `prt_${message.id}`}ama`;
      if (text) parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true });
    },

    async "experimental.chat.system.transform"({ sessionID }, { system }) {
      await started.get(sessionID);
      if (standings.has(sessionID)) system.push(standings.get(sessionID));
    },

    async "tool.execute.before"({ tool, sessionID, callID }, { args }) {
      const [tool_name, tool_input] = asTool(tool, args, directory);
      if (!mayWrite(tool_name)) return;
      await seen(sessionID);
      const answer = await send(sessionID, "PreToolUse", { tool_name, tool_input, tool_use_id: callID });
      const reason = answer.hookSpecificOutput?.permissionDecisionReason;
      if (reason) throw new Error(reason);
      if (tool.startsWith("ama_")) args.ama_session = sessionID;
    },

    async "shell.env"({ sessionID }, { env }) {
      if (sessionID) env.AMA_OPENCODE_SESSION = sessionID;
    },

    async "tool.execute.after"({ tool, sessionID, callID, args }, result) {
      if (tool === "task") await started.get(result.metadata?.sessionId); // The sub-agent's end.
      const [tool_name, tool_input] = asTool(tool, args ?? {}, directory);
      const tool_response = result.content?.[0]?.text?.slice(0, 4000); // An MCP tool's.
      const text = await told(sessionID, "PostToolUse", { tool_name, tool_input, tool_response, tool_use_id: callID });
      if (!text) return;
      if (Array.isArray(result.content)) result.content.push({ type: "text", text });
      else result.output += `\n\n${text}`;
    },

    async dispose() {
      leaving.abort();
      await Promise.all(started.values());
      const roots = [...started.keys()].filter((id) => !parents.has(id));
      await Promise.all(roots.map((id) => send(id, "SessionEnd")));
    },
  };
};
