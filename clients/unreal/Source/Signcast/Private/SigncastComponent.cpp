#include "SigncastComponent.h"

#include "Animation/AnimSequence.h"
#include "Features/IModularFeatures.h"
#include "ILiveLinkClient.h"
#include "SigncastCharacter.h"
#include "SigncastSource.h"
#include "UObject/Class.h"

static ILiveLinkClient* FindLiveLink()
{
	IModularFeatures& Features = IModularFeatures::Get();
	const FName Name = ILiveLinkClient::ModularFeatureName;
	return Features.IsModularFeatureAvailable(Name) ? &Features.GetModularFeature<ILiveLinkClient>(Name) : nullptr;
}

// Returns the wire name of Value, which is its name in lower case, or an empty string for None.
template <class TEnum>
static std::string ToChoice(TEnum Value)
{
	return Value == TEnum::None ? std::string() : signcast::ToCore(StaticEnum<TEnum>()->GetNameStringByValue(static_cast<int64>(Value)).ToLower());
}

static signcast::GlossSpec ToGlossSpec(const FSigncastGloss& Item)
{
	signcast::GlossSpec Spec;
	Spec.gloss = signcast::ToCore(Item.Gloss);
	Spec.speed = Item.Speed;
	Spec.hold_seconds = Item.Hold;
	Spec.pause_seconds = Item.Pause;
	Spec.repeat_count = Item.Repeat;
	if (Item.Place == ESigncastPlace::Offset) Spec.offset = signcast::ToCore(Item.Offset);
	else Spec.side = ToChoice(Item.Place);
	for (const FString& Viseme : Item.Visemes) Spec.visemes.push_back(signcast::ToCore(Viseme));
	return Spec;
}

void USigncastComponent::BeginPlay()
{
	ILiveLinkClient* LiveLink = FindLiveLink();
	if (LiveLink && Character && !Character->Declaration.IsEmpty())
	{
		Source = MakeShared<FSigncastSource>(Url, signcast::ReceiverOptions{signcast::ToCore(Token), bIdle, bAnchor}, Subject, *Character);
		Source->OnEvent = [Self = TWeakObjectPtr<USigncastComponent>(this)](const signcast::ClientEvent& Event)
		{
			// Live Link removes a source a tick after EndPlay.
			if (!Self.IsValid() || !Self->Source) return;
			const FString Kind = signcast::ToUnreal(Event.kind), Text = signcast::ToUnreal(Event.text);
			if (Event.type == signcast::ClientEvent::State) Self->OnStateChanged.Broadcast(Kind);
			if (Event.type == signcast::ClientEvent::Marker && Kind == TEXT("gloss")) Self->OnGloss.Broadcast(Text);
			if (Event.type == signcast::ClientEvent::Marker && Kind == TEXT("caption")) Self->OnCaption.Broadcast(Text);
			if (Event.type == signcast::ClientEvent::Utterance && Kind != TEXT("queued") && Kind != TEXT("started"))
			{
				Self->OnEnded.Broadcast(signcast::ToUnreal(Event.id), Kind, Text);
			}
		};
		SourceGuid = LiveLink->AddSource(Source);
	}
	else
	{
		UE_LOG(LogTemp, Error, TEXT("%s requires the Live Link plug-in, and a Character whose Body is set."), *GetPathName());
	}
	Super::BeginPlay();
}

void USigncastComponent::EndPlay(const EEndPlayReason::Type Reason)
{
	if (ILiveLinkClient* LiveLink = FindLiveLink(); LiveLink && Source) LiveLink->RemoveSource(SourceGuid);
	Source.Reset();
	Super::EndPlay(Reason);
}

FString USigncastComponent::PlayGlosses(const TArray<FString>& Glosses, FString Caption, bool bInterrupt)
{
	TArray<FSigncastGloss> Items;
	for (const FString& Gloss : Glosses) Items.AddDefaulted_GetRef().Gloss = Gloss;
	return PlayUtterance(Items, TArray<FSigncastSpan>(), Caption, bInterrupt);
}

FString USigncastComponent::PlayUtterance(const TArray<FSigncastGloss>& Glosses, const TArray<FSigncastSpan>& Spans, FString Caption, bool bInterrupt)
{
	std::vector<signcast::GlossSpec> CoreGlosses;
	std::vector<signcast::GrammarSpan> CoreSpans;
	for (const FSigncastGloss& Item : Glosses) CoreGlosses.push_back(ToGlossSpec(Item));
	for (const FSigncastSpan& Span : Spans) CoreSpans.push_back({Span.Start, Span.End, Span.Brows, ToChoice(Span.Head), ToChoice(Span.Trunk), ToChoice(Span.Gaze)});
	return Source ? signcast::ToUnreal(Source->Client.play(CoreGlosses, CoreSpans, signcast::ToCore(Caption), bInterrupt, FPlatformTime::Seconds())) : FString();
}

FString USigncastComponent::PlayClip(const UAnimSequence* Animation, FString Caption, bool bInterrupt)
{
	if (!Source || !Animation || !Animation->GetSkeleton()) return FString();
	return signcast::ToUnreal(Source->Client.play(Source->SampleAnimation(*Animation), signcast::ToCore(Caption), bInterrupt, FPlatformTime::Seconds()));
}

void USigncastComponent::Cancel()
{
	if (Source) Source->Client.cancel();
}

void USigncastComponent::SetSpeed(float Speed)
{
	if (Source) Source->Client.set_speed(Speed);
}

void USigncastComponent::SetStyle(FString Style, float Strength)
{
	if (Source) Source->Client.set_style(signcast::ToCore(Style), Strength);
}

FString USigncastComponent::GetState() const
{
	return Source ? signcast::ToUnreal(Source->Client.state) : FString(TEXT("connecting"));
}

float USigncastComponent::GetLatencyMs() const
{
	return Source ? static_cast<float>(Source->Client.get_latency_ms()) : 0.f;
}
