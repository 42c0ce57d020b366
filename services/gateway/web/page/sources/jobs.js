// The server's index jobs in `state.jobs`, oldest first. An entry is a Job message with these added fields:
//   title           The name of the job's files.
//   summary         The totals and the messages of the outcomes so far, or null before the first update.
//   isReconnecting  True while the job's stream is interrupted.

import { HTTP_STATUS, fetchAllItems, streamRpc } from "../core/api.js";
import { getFileName, joinNonEmpty } from "../core/format.js";
import { state, updateState } from "../core/state.js";

const MAX_MESSAGES_PER_JOB = 50;
/** An older job is listed only if it is running or has a failure. */
const RECENT_JOB_COUNT = 10;
const RECONNECT_DELAY_MS = 1000;
const EMPTY_SUMMARY = { fileCountsByStatus: {}, sightingCount: 0, personCount: 0, firstFileName: "", messages: [] };

/** By job id. Aborting one ends the job's watcher. */
const watchControllers = new Map();
// Each queue is a promise chain that runs one stream at a time, because a browser has six connections to a host.
const watchQueues = { running: Promise.resolve(), ended: Promise.resolve() };

export const hasFailure = (job) => job.state === "failed" || job.files_failed > 0;

/** Return those of `jobs`, which are oldest first, that the page lists. */
export function filterListedJobs(jobs) {
  const firstRecentIndex = jobs.length - RECENT_JOB_COUNT;
  return jobs.filter((job, index) => index >= firstRecentIndex || job.state === "running" || hasFailure(job));
}

function updateJob(id, changes) {
  updateState({ jobs: state.jobs.map((job) => (job.id === id ? { ...job, ...changes } : job)) });
}

function removeJobs(isRemoved) {
  for (const { id } of state.jobs.filter(isRemoved)) {
    watchControllers.get(id).abort();
    watchControllers.delete(id);
  }
  updateState({ jobs: state.jobs.filter((job) => !isRemoved(job)) });
}

/** Return `summary` with `outcome` added. A skipped file's reason is listed only if `job` has one file. */
function addOutcome(summary, outcome, job) {
  const fileName = getFileName(outcome.path);
  const showsReason = outcome.status !== "skipped" || job.files === 1;
  const text = joinNonEmpty([showsReason && outcome.reason, outcome.warning], "; ");
  const isFailure = outcome.status === "failed" || outcome.status === "partial";
  const messages = text ? [...summary.messages, { text: `${fileName}: ${text}`, isFailure }] : summary.messages;
  const fileCount = summary.fileCountsByStatus[outcome.status] ?? 0;
  return {
    fileCountsByStatus: { ...summary.fileCountsByStatus, [outcome.status]: fileCount + 1 },
    sightingCount: summary.sightingCount + outcome.sightings,
    personCount: summary.personCount + outcome.people_kept_out,
    firstFileName: summary.firstFileName || fileName,
    messages: messages.toSorted((a, b) => b.isFailure - a.isFailure).slice(0, MAX_MESSAGES_PER_JOB),
  };
}

/** Apply the updates of the job `id`, and return whether it has ended. A stream repeats all earlier outcomes. */
async function streamUpdates(id, signal) {
  let summary = EMPTY_SUMMARY;
  let hasEnded = false;
  for await (const { job, outcomes } of streamRpc("Index/WatchJob", { id }, signal)) {
    signal.throwIfAborted();
    for (const outcome of Object.values(outcomes)) summary = addOutcome(summary, outcome, job);
    updateJob(id, { ...job, summary, isReconnecting: false });
    hasEnded = job.state !== "running";
  }
  return hasEnded;
}

/** Follow the job `id` until it ends. A lost connection is no failure of the job, which the server resumes. */
async function watchJob(id, signal) {
  while (!signal.aborted) {
    try {
      if (await streamUpdates(id, signal)) return;
    } catch (error) {
      if (error.status === HTTP_STATUS.notFound) removeJobs((job) => job.id === id);
    }
    if (signal.aborted) return;
    updateJob(id, { isReconnecting: true });
    await new Promise((resolve) => setTimeout(resolve, RECONNECT_DELAY_MS));
  }
}

function startWatching({ id, state: jobState }) {
  const controller = new AbortController();
  watchControllers.set(id, controller);
  const queueName = jobState === "running" ? "running" : "ended";
  watchQueues[queueName] = watchQueues[queueName].then(() => watchJob(id, controller.signal));
}

/** Add the Job message `job`, which the user has just started for the files that `title` names. */
export function addJob(job, title) {
  if (!watchControllers.has(job.id)) {
    updateState({ jobs: [...state.jobs, { ...job, summary: null }] });
    startWatching(job);
  }
  updateJob(job.id, { title });
}

/** Add the server's jobs. A job whose file count has changed, because a source was forgotten, is loaded again. */
export async function loadJobs() {
  const previousIds = new Set(watchControllers.keys());
  const serverJobs = (await fetchAllItems("Index/ListJobs", "jobs")).filter((job) => job.files);
  const fileCounts = new Map(serverJobs.map((job) => [job.id, job.files]));
  removeJobs((job) => previousIds.has(job.id) && job.files !== fileCounts.get(job.id));

  const newJobs = filterListedJobs(serverJobs).filter((job) => !watchControllers.has(job.id));
  const positions = new Map(serverJobs.map((job, index) => [job.id, index]));
  const getPosition = (job) => positions.get(job.id) ?? serverJobs.length;
  const jobs = [...state.jobs, ...newJobs.map((job) => ({ ...job, summary: null }))];
  updateState({ jobs: jobs.sort((a, b) => getPosition(a) - getPosition(b)) });
  const runningJobs = newJobs.filter((job) => job.state === "running");
  const endedJobs = newJobs.filter((job) => job.state !== "running");
  for (const job of [...runningJobs, ...endedJobs.reverse()]) startWatching(job);
}
